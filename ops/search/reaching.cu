// The counts are integers, so atomics leave the same result in any order.
#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/search/kernels.h>
#include <tessera/ops/search/reaching.h>

namespace tessera::kernel {
namespace {

constexpr int span = 64 * block_threads;
constexpr int shared_levels = 4096;

__global__ void hide(const __grid_constant__ ScoresAmongLevels pass) {
  const int64_t i = on_cuda::thread_index();
  if (i < pass.rows * pass.depth) pass.scores[i / pass.depth * pass.width + pass.hidden[i]] = -infinity<float>;
}

/// How many of the falling `levels` lie above `score`.
__device__ int levels_above(const float* levels, int count, float score) {
  int known = 0;
  for (; count > 1; count -= count / 2) known += levels[known + count / 2 - 1] > score ? count / 2 : 0;
  return known + (levels[known] > score);
}

__global__ void __launch_bounds__(block_threads) count(const __grid_constant__ ScoresAmongLevels pass) {
  __shared__ int32_t own_counts[shared_levels];
  const int64_t spans = divide_up(pass.width, span);
  const int64_t row = blockIdx.x / spans;
  const int64_t begin = blockIdx.x % spans * span;
  const float* const levels = pass.levels + row * pass.depth;
  int32_t* const counts = pass.counts + row * pass.depth;
  const int depth = levels_above(levels, pass.depth, -infinity<float>);
  const float lowest = depth > 0 ? levels[depth - 1] : infinity<float>;
  for (int i = threadIdx.x; i < min(depth, int{shared_levels}); i += block_threads) own_counts[i] = 0;
  __syncthreads();

  float best = -infinity<float>;
  int64_t best_column = begin;
  for (int64_t first = begin + threadIdx.x; first < min(begin + span, pass.width); first += 8 * block_threads) {
    float scores[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int64_t column = first + i * block_threads;
      scores[i] = column < pass.width ? pass.scores[row * pass.width + column] : -infinity<float>;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (scores[i] > best) best = scores[i], best_column = first + i * block_threads;
      if (scores[i] < lowest) continue;
      const int level = levels_above(levels, depth, scores[i]);
      level < shared_levels ? atomicAdd(own_counts + level, 1) : atomicAdd(counts + level, 1);
    }
  }
  const long long packed = on_cuda::warp_reduce(sort_key(best) * (1LL << 32) + (UINT32_MAX - best_column), Larger{});
  if (threadIdx.x % 32 == 0) atomicMax(reinterpret_cast<long long*>(pass.best + row), packed);
  __syncthreads();
  for (int i = threadIdx.x; i < min(depth, int{shared_levels}); i += block_threads) {
    if (own_counts[i] != 0) atomicAdd(counts + i, own_counts[i]);
  }
}

}  // namespace

void count_among_levels(Device device, const ScoresAmongLevels& pass) {
  on_cuda::launch(device, hide, divide_up(pass.rows * pass.depth, block_threads), block_threads, pass);
  on_cuda::launch(device, count, pass.rows * divide_up(pass.width, span), block_threads, pass);
}

}  // namespace tessera::kernel
