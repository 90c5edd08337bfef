#pragma once

#include <string>
#include <vector>

#include <tessera/train/data/dataset.h>

namespace tessera {

struct SampleFaults {
  int64_t tried = 0;
  int64_t count = 0;
  std::vector<std::string> first;  ///< What is wrong with the first ten thousand of them, in their order.
};

/// Reads `most` samples, spread evenly, or all if there are no more. It uses every core, and logs how far it is.
SampleFaults find_faults(const Dataset& dataset, int64_t most);

}  // namespace tessera
