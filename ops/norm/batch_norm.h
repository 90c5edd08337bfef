#pragma once

#include <functional>

#include <tessera/core/tensor.h>

namespace tessera {

/// The per-channel tensors of a batch norm: [C], float32 unless the input is float64. Each may be undefined, except
/// that evaluation needs the running statistics.
struct BatchNormTensors {
  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
};

/// What follows the normalisation, in the same pass over memory: y = activation(normalised + residual).
struct Epilogue {
  Tensor residual;    ///< Optional, with the input's shape and type.
  bool relu = false;  ///< The activation is ReLU if this is set, PReLU if `slope` is, and else none.
  Tensor slope;       ///< Per channel, like the weight.
};

struct BatchNormOptions {
  bool training = true;  ///< Whether the batch's statistics are used, and update the running ones.
  double momentum = 0.1;
  double eps = 1e-5;
  Epilogue then;
  /// For statistics over several ranks: joins every rank's [1, ...] tensor along axis 0, in rank order. It is called
  /// once in each direction.
  std::function<Tensor(const Tensor&)> gather;
};

/// Batch normalisation of [B, C, ...], as PyTorch defines it. The result is channels-last.
Tensor batch_norm(const Tensor& x, const BatchNormTensors& tensors, const BatchNormOptions& options = {});

/// x where it is positive, else slope[c] * x, for [B, C, ...]. `slope` is [C] or [1], float32 unless x is float64.
Tensor prelu(const Tensor& x, const Tensor& slope);

}  // namespace tessera
