#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// Multi-head self-attention, softmax(Q K^T / sqrt(D)) V. `qkv` is [B, N, 3 * heads * D]: each token's queries, keys
/// and values, as one linear layer gives them. The result is [B, N, heads * D]. The softmax is float32 for bfloat16.
/// No N x N matrix is kept for the backward pass.
Tensor softmax_attention(const Tensor& qkv, int64_t heads);

}  // namespace tessera
