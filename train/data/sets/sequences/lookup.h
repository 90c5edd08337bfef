#pragma once

#include <tessera/train/data/options.h>

namespace tessera {

enum class LookupDirection { forward, backward };

/// docs/config.md says what each key means.
struct LookupOptions {
  std::vector<int64_t> depths{1, 2, 3, 4, 5};
  int64_t per_depth = 23'576;
  LookupDirection direction = LookupDirection::forward;
  int64_t symbols = 8;
  int64_t functions = 9;
};

void describe(config::Section& section, LookupOptions& options);

/// Compositional table lookup (Liška, Kruszewski and Baroni, 2018): a symbol and a chain of random bijections, whose
/// class is the symbol that the chain leads to. Sets of one seed share the bijections. Nothing else is stored.
DatasetPointer open_lookup(const LookupOptions& options, const DatasetContext& context);

}  // namespace tessera
