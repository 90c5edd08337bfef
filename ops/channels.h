// For the operators on [B, C, ...].
#pragma once

#include <tessera/ops/checks.h>

namespace tessera {

inline void require_channels(std::string_view operation, const Tensor& x) {
  require_floating(operation, x);
  require(x.rank() >= 2, "{}: needs a batch and a channel axis, but got {}", operation, x);
}

inline Tensor empty_channels_last(const Shape& shape, TensorOptions options) {
  return empty_strided(shape, channels_last_strides(shape), options);
}

inline Tensor empty_channels_last(const Tensor& model) { return empty_channels_last(model.shape(), model.options()); }

/// The rows of a channels-last `x`, seen as a matrix with a column per channel.
inline int64_t row_count(const Tensor& x) { return x.numel() == 0 ? 0 : x.numel() / x.size(1); }

}  // namespace tessera
