// Layer norm over the last axis, with what comes before and after it in the same pass. Beside a bfloat16 `x`, the
// vectors and the tensor that is carried from layer to layer are float32.
#pragma once

#include <tessera/ops/tokens/mask.h>
#include <tessera/ops/tokens/rounded.h>

namespace tessera {

/// What is normalised is `residual + dropout(x + input_bias)`. Each of the three is optional.
struct LayerNormOptions {
  double eps = 1e-5;
  Tensor input_bias;
  DropoutMask dropout;
  Tensor residual;
};

/// Gives each row the mean 0 and the variance 1, and then applies the optional vectors `weight` and `bias`.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  const LayerNormOptions& options = {});

struct CopyGate {
  Tensor state;
  Tensor logits;       ///< Like `x`.
  Tensor bias;         ///< Optional.
  DropoutMask closed;  ///< Chooses whole rows whose gate is 0. The others are not scaled.
};

/// `(1 - g) * state + g * layer_norm(x, ...)` with `g = sigmoid(logits + bias)`. It takes no residual.
Rounded gated_layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const CopyGate& gate,
                         const LayerNormOptions& options = {});

}  // namespace tessera
