// Our own convolutions for Hopper GPUs, which also do some of the work of the batch norms next to them.
#pragma once

#include <tessera/core/bfloat16.h>
#include <tessera/ops/conv/kernels.h>
#include <tessera/ops/conv/subsampled_kernels.h>

namespace tessera::kernel {

/// A batch norm whose result, `y`, is the convolution's input and is yet to be written. The kernel writes it on its
/// way.
struct ConvPrologue {
  const bfloat16* norm_input = nullptr;  ///< Null if there is none.
  const bfloat16* residual = nullptr;    ///< Optional, under ReLU.
  const float* table = nullptr;
  bool activated = false;
  bfloat16* y = nullptr;
  uint8_t* signs = nullptr;
};

/// What happens to the result on its way to memory.
struct ConvEpilogue {
  /// [4, channels, parts] of an output, for `leave_moments`; [3, channels, parts] of a gradient, for `NormBelow`.
  /// Optional.
  float* sums = nullptr;
  // The rest is for a gradient, and all after the next two comes with its sums.
  bool add = false;
  Subsampled<bfloat16> subsampled;  ///< To add instead.
  const bfloat16* norm_input = nullptr;
  const float* table = nullptr;
  bool activated = false;
  const uint8_t* signs = nullptr;
};

/// Whether the kernel can take this pass: the output or the input's gradient, in bfloat16, of a 1 × 1 or 3 × 3 window
/// that keeps the images' size, or halves even sides.
bool suits_hopper(Device device, const Convolution& conv, const ConvPrologue& prologue = {});
int64_t hopper_conv_parts(Device device, const Convolution& conv);
void convolve_on_hopper(Device device, const Convolution& conv, const ConvEpilogue& epilogue,
                        const ConvPrologue& prologue = {});

/// The gradient of 3 × 3 filters in bfloat16, with a padding of 1 and a stride of 1 or 2. Its `w` is float32.
bool filter_gradient_suits_hopper(Device device, const Convolution& conv);
void filter_gradient_on_hopper(Device device, const Convolution& conv, bool add);

}  // namespace tessera::kernel
