#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// Divides by the L2 norm along `axis`, or by 1e-12 if that is larger, so zeros stay zeros.
Tensor normalize(const Tensor& x, int64_t axis = -1);

/// The gradient of `normalize` along the last axis of the contiguous `x`, when that of its result is `dy`.
Tensor normalize_gradient(const Tensor& x, const Tensor& dy);

}  // namespace tessera
