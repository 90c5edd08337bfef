// Our own convolution for Hopper GPUs, which also takes the sums of the batch norm next to it.
#pragma once

#include <tessera/core/bfloat16.h>
#include <tessera/ops/conv/kernels.h>

namespace tessera::kernel {

/// Whether the kernel can take this pass: the output or the input's gradient, in bfloat16, of a 1 × 1 or 3 × 3 window
/// that keeps the images' size.
bool suits_hopper(Device device, const Convolution& conv);

/// What happens to the result on its way to memory.
struct ConvEpilogue {
  /// [4, channels, parts] of an output, for `leave_moments`; [3, channels, parts] of a gradient, for `NormBelow`.
  /// Optional.
  float* sums = nullptr;
  // The rest is for a gradient, and all but `add` comes with its sums.
  bool add = false;
  const bfloat16* norm_input = nullptr;
  const float* table = nullptr;
  bool activated = false;
  const uint8_t* signs = nullptr;
};

int64_t hopper_conv_parts(Device device, const Convolution& conv);
void convolve_on_hopper(Device device, const Convolution& conv, const ConvEpilogue& epilogue);

}  // namespace tessera::kernel
