#pragma once

#include <tessera/core/tensor.h>
#include <tessera/ops/transformer/activation_kind.h>

namespace tessera {

/// `activation(x + bias)` in one pass. The optional `bias` runs along the last axis, and is float32 for bfloat16.
Tensor activate(const Tensor& x, Activation activation, const Tensor& bias = {});

}  // namespace tessera
