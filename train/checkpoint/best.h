#pragma once

#include <cstdint>
#include <string>

namespace tessera {

/// Which checkpoint has evaluated best so far.
struct BestRecord {
  int64_t step = 0;
  std::string metric;
  double value = 0;
  std::string basis;  ///< A fingerprint of how it was measured. Values of another basis cannot be compared with it.
};

std::string to_yaml(const BestRecord& record);
/// Throws `InputError`, which names `source`.
BestRecord parse_best_record(const std::string& yaml, const std::string& source);

}  // namespace tessera
