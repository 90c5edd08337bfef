// Batch norm in two steps, for code that reduces the statistics in its own way. The input is [B, C, ...]. All that is
// per channel is [C], and float32 unless the input is float64.
#pragma once

#include <utility>

#include <tessera/core/tensor.h>

namespace tessera {

/// Each channel's sum, and its sum of squares.
std::pair<Tensor, Tensor> sum_square(const Tensor& x);

/// gamma * (x - mean) / deviation + beta, with gradients for all five.
Tensor batch_norm_train(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                        const Tensor& deviation);
/// The same values. The gradients of `mean` and `deviation` are zeros.
Tensor batch_norm_eval(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                       const Tensor& deviation);

}  // namespace tessera
