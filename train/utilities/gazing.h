// A choice of patches, as a mask and as a padded batch of positions.
#pragma once

#include <optional>

#include <tessera/core/tensor.h>

namespace tessera {

struct Gazing {
  Tensor positions;  ///< int64 [B, K]: where each row's ones are, in order, and then -1.
  Tensor padded;     ///< bool [B, K]: where `positions` is -1.
};

/// From a 0/1 `mask` [B, N] of any type. K is the most ones in a row, which the host must wait for. Giving it as
/// `width` avoids that, so that a graph can replay the call; a row with more is then an error.
Gazing gazing_positions(const Tensor& mask, std::optional<int64_t> width = std::nullopt);

/// The inverse: bool [B, count], true at each of the int64 `positions` [B, K] that is not -1.
Tensor gazing_mask(const Tensor& positions, int64_t count);

}  // namespace tessera
