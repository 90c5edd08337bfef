#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

enum class Activation {
  gelu,        ///< x * Phi(x), with the normal distribution itself and not its tanh form.
  quick_gelu,  ///< x * sigmoid(1.702 * x), as in CLIP.
  relu6        ///< x limited to [0, 6].
};

/// `activation(x + bias)` in one pass. The optional `bias` runs along the last axis, and is float32 for bfloat16.
Tensor activate(const Tensor& x, Activation activation, const Tensor& bias = {});

}  // namespace tessera
