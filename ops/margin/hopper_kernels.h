// The head's own kernels for Hopper GPUs. Each is a GEMM with a fused epilogue.
#pragma once

#include <tessera/ops/margin/update_kernels.h>

namespace tessera::kernel {

/// The kernels take rows of up to this many values, a multiple of 8, at addresses that are multiples of 16.
constexpr int hopper_width = 512;

/// exp(scale * rows . features + offsets), with 0 at each label, and per sample their sum and their largest logit.
struct Exponentials {
  const bfloat16* rows;      ///< [count, width]
  const bfloat16* features;  ///< [columns, width]
  int count;
  int columns;
  int width;
  int64_t first_row;
  const int64_t* label_rows;
  const float* offsets;  ///< [count]; optional.
  float scale;
  bfloat16* exponentials;  ///< [count, columns]
  float* others;           ///< [columns, parts], like the next.
  float* best;
  int parts;
};

/// How many ranges of classes keep the card busy.
int64_t exponential_parts(Device device, int64_t count, int64_t columns);
void launch_on_hopper(Device device, const Exponentials& pass);

/// An update without a second moment, whose gradient is exponentials . factorsᵀ plus each sample's term at its label.
struct ProductUpdate {
  UpdateRows<float> update;
  const bfloat16* exponentials;  ///< [count, columns]
  const bfloat16* factors;       ///< [width, columns]
  int count;
  int columns;
  const int* first_sample;  ///< From `ChainSamples`, like the next.
  const int* next_sample;
  const float* label_terms;  ///< [samples, width]
};

void launch_on_hopper(Device device, const ProductUpdate& pass);

}  // namespace tessera::kernel
