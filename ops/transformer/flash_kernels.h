// Softmax attention on the tensor cores of any GPU, in bfloat16.
#pragma once

#include <tessera/core/bfloat16.h>
#include <tessera/core/device.h>

namespace tessera::kernel {

/// The head size is a multiple of 8, up to this.
constexpr int widest_flash_head = 128;
constexpr int hopper_flash_head = 64;
constexpr int flash_tile = 64;

/// The tensors of `SoftmaxAttention`, and for the backward pass their gradients.
struct FlashAttention {
  int64_t samples;
  int tokens;
  int heads;
  int head_size;
  float scale;
  const bfloat16* qkv;
  bfloat16* output;
  float* logsumexp;
  const bfloat16* doutput = nullptr;
  bfloat16* dqkv = nullptr;
  float* query_terms = nullptr;  ///< Room for [samples, heads, tokens in whole tiles, 2].
};

/// Forward, or with a `doutput` backward.
void attend_by_warps(Device device, const FlashAttention& pass);
void attend_on_hopper(Device device, const FlashAttention& pass);

}  // namespace tessera::kernel
