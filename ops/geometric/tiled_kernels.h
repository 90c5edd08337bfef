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
  int* head_reach;    ///< The largest of each head, which the first wave finds. Null if there is no other.
  bfloat16* weights;  ///< For each query tile, `2 * steps` tiles.
  bfloat16* d_logits;
  Gradient gradients[3];  ///< Of q, k and v.
  int first;              ///< 0, or at least 2.
  int steps;
  bool is_last;

  TESSERA_HOST_DEVICE int reach_of(int64_t head) const { return head_reach != nullptr ? head_reach[head] : 0; }
  /// Whether an earlier wave was a head's last, and whether this one is.
  TESSERA_HOST_DEVICE bool is_past(int64_t head) const { return reach_of(head) < first; }
  TESSERA_HOST_DEVICE bool is_last_for(int64_t head) const { return is_last || reach_of(head) < first + steps; }
};

void launch_on_cuda(Device device, const TiledForward& pass);
/// Returns whether it has also summed the wave's share of dq.
bool fill_bands(Device device, const TiledWave& wave);
/// Sums the wave's shares of dk and dv, and perhaps of dq.
void sum_bands(Device device, const TiledWave& wave, bool of_queries);
/// The same for dk and dv, where a head has at most 64 columns.
void sum_bands_in_stages(Device device, const TiledWave& wave);

}  // namespace tessera::kernel
