#pragma once

#include <tessera/ops/checks.h>

namespace tessera {

/// Descriptors [B, N, D], and codewords [K, D] that are like them.
inline void require_codewords(std::string_view operation, const Tensor& x, const Tensor& codewords) {
  require_floating(operation, x);
  require_rank(operation, "the input", x, 3);
  require_alike(operation, x, codewords);
  require(codewords.rank() == 2 && codewords.size(1) == x.size(2),
          "{}: descriptors of {} values need codewords [K, {}], but got {}", operation, x.size(2), x.size(2),
          codewords);
}

inline void require_maps(std::string_view operation, const Tensor& maps) {
  require_floating(operation, maps);
  require(maps.rank() == 3 || maps.rank() == 4, "{}: needs [B, D, N] or [B, D, H, W], but got {}", operation, maps);
}

}  // namespace tessera
