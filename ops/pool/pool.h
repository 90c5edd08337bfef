// Pooling of images [N, C, H, W], as PyTorch defines it. Results are channels-last.
#pragma once

#include <array>

#include <tessera/core/tensor.h>

namespace tessera {

/// Each holds a value for the height and one for the width.
struct PoolOptions {
  std::array<int64_t, 2> window{2, 2};
  std::array<int64_t, 2> stride = window;
  std::array<int64_t, 2> padding{0, 0};  ///< At most half of the window.
};

/// A NaN wins and the padding never does. Of equal values the first gets the gradient.
Tensor max_pool2d(const Tensor& x, const PoolOptions& options = {});

/// The padding counts as zeros.
Tensor avg_pool2d(const Tensor& x, const PoolOptions& options = {});

/// The mean of each channel, as [N, C].
Tensor global_avg_pool2d(const Tensor& x);

}  // namespace tessera
