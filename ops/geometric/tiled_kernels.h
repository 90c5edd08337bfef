// Geometric attention on tensor cores. The queries are cut into tiles of 32, and the keys along the same lines, so
// that query tile i meets the key tiles i + s and i - s at its step s.
#pragma once

#include <tessera/core/device.h>
#include <tessera/ops/geometric/attention_kernels.h>

namespace tessera::kernel {

constexpr int attention_tile = 32;
constexpr int64_t most_wave_steps = 32;  ///< A word has a bit for each of a wave's tiles.

struct TiledForward {
  Attention<bfloat16> attention;
  Heads<bfloat16> rounded;
  float* results;  ///< May be null.
  float* totals;
  int* reach;  ///< Per half of a query tile: its steps.
};

/// The backward pass of the steps from `first` to `first + steps`.
struct TiledWave {
  struct Gradient {
    Heads<bfloat16> rounded;
    float* sums;  ///< From one wave to the next.
  };

  Attention<bfloat16> attention;
  Heads<bfloat16> d_results;
  const float* results;
  const float* totals;
  Carry<float>* carries;  ///< The first wave starts them.
  const int* reach;
  const int* head_reach;  ///< The largest of each head. Null if there is only one wave.
  bfloat16* weights;      ///< For each query tile, `2 * steps` tiles.
  bfloat16* d_logits;
  Gradient gradients[3];  ///< Of q, k and v.
  int first;              ///< 0, or at least 2.
  int steps;
  bool is_last;
};

void launch_on_cuda(Device device, const TiledForward& pass);
/// Returns whether it has also summed the wave's share of dq.
bool fill_bands(Device device, const TiledWave& wave);
/// Sums the wave's shares of dk and dv, and perhaps of dq.
void sum_bands(Device device, const TiledWave& wave, bool of_queries);

}  // namespace tessera::kernel
