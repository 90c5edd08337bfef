#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

struct DiscountOptions {
  int64_t axis = -1;
  /// Optional bools, which broadcast to `x`. Where one is true nothing is carried in, not even a NaN, so that a row can
  /// hold several episodes.
  Tensor done;
};

/// Sums each row from the right, discounting by `gamma` per step: y[t] = x[t] + gamma * y[t + 1].
/// `gamma` lies in [0, 1].
Tensor discounted_cumsum_right(const Tensor& x, double gamma, const DiscountOptions& options = {});
/// The same from the left: y[t] = x[t] + gamma * y[t - 1].
Tensor discounted_cumsum_left(const Tensor& x, double gamma, const DiscountOptions& options = {});

/// Here `gamma` has a gradient. It holds one value, or one per row in the shape of `x` without the axis, in any
/// floating type. Its values stay on the device, unchecked.
Tensor discounted_cumsum_right(const Tensor& x, const Tensor& gamma, const DiscountOptions& options = {});
Tensor discounted_cumsum_left(const Tensor& x, const Tensor& gamma, const DiscountOptions& options = {});

}  // namespace tessera
