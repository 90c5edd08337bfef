// The two passes of attention, on checked tensors and outside autograd. Between them lies what FlashAttention keeps.
#pragma once

#include <tessera/core/tensor.h>

namespace tessera::kernel {

/// All are contiguous and aligned, and none is empty.
struct SoftmaxAttention {
  Tensor qkv;        ///< [B, N, 3, heads, D]
  Tensor output;     ///< [B, N, heads, D]
  Tensor logsumexp;  ///< [B, heads, N], of each query's scaled scores; float32 for bfloat16.
  double scale;
};

/// Writes `output` and `logsumexp`.
void attend_by_gemms(const SoftmaxAttention& attention);
/// Writes `dqkv`, which is like `qkv`, from `doutput`, which is like `output`.
void attend_back_by_gemms(const SoftmaxAttention& attention, const Tensor& doutput, const Tensor& dqkv);

}  // namespace tessera::kernel
