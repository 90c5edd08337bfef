#pragma once

#include <tessera/ops/elementwise/elementwise.h>

namespace tessera {

/// Generalised-mean pooling (Radenović, Tolias and Chum, 2018) of images [N, C, H, W] to [N, C]: the p-th root of the
/// mean of max(x, 1e-6)^p. `p` is a positive number, or a tensor [1] that is float32 for bfloat16.
Tensor gem_pool2d(const Tensor& x, const Operand& p = 3);

}  // namespace tessera
