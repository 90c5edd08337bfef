// The scores and their exponentials as one kernel, so that the scores never reach memory.
//
// A block keeps 128 samples in registers for its whole life, 64 in each of two warpgroups, and streams class rows past
// them. The groups take turns on the tensor cores: while one multiplies, the other exponentiates and stores.
#include <numbers>

#include <tessera/core/kernel/geometry.h>
#include <tessera/core/kernel/math.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/hopper/product.cuh>
#include <tessera/ops/hopper/warpgroup.cuh>
#include <tessera/ops/margin/hopper_kernels.h>

namespace tessera::kernel {
namespace {

using namespace hopper;

constexpr int tile_classes = 128;
constexpr int group_samples = 64;
constexpr int block_samples = 2 * group_samples;
constexpr int boxes_per_row = hopper_width / box_width;

template <int Cluster>
using RowRing = Ring<tile_classes, 12, Cluster>;

template <int Cluster>
struct Shared {
  RowRing<Cluster>::Boxes rows;
  Box<tile_classes> results[2];
  RowRing<Cluster>::Barriers barriers;
};

/// Numbered barriers, each followed by the second group's.
enum { turn_barrier = 1, group_barrier = 3 };

__device__ void load_features(const Exponentials& pass, int first_sample, Fragments<> (&features)[boxes_per_row]) {
#pragma unroll
  for (int block = 0; block < hopper_width / 8; ++block) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int sample = first_sample + row_of(half);
      const int column = column_of(block);
      const auto* const pair = reinterpret_cast<const uint32_t*>(pass.features + int64_t{sample} * pass.width + column);
      features[block / 8].pair(block % 8, half) = sample < pass.columns && column < pass.width ? *pair : 0;
    }
  }
}

/// Sets the scores that do not count to minus infinity. Few tiles have any.
__device__ void hide(Product<tile_classes>& scores, const Exponentials& pass, int first_class, const int (&labels)[2]) {
  const int own[] = {labels[0] - first_class, labels[1] - first_class};
  const int classes = pass.count - first_class;
  if (unsigned(own[0]) < tile_classes || unsigned(own[1]) < tile_classes || classes < tile_classes) {
    scores.each([&](int block, int half, float2& pair) {
      const int column = column_of(block);
      if (column == own[half] || column >= classes) pair.x = -infinity<float>;
      if (column + 1 == own[half] || column + 1 >= classes) pair.y = -infinity<float>;
    });
  }
  if (pass.offsets == nullptr) return;
  scores.each([&](int block, int, float2& pair) {  // they are 0 or minus infinity, so they need no scale
    const int column = column_of(block);
    if (column < classes) pair.x += __ldg(pass.offsets + first_class + column);
    if (column + 1 < classes) pair.y += __ldg(pass.offsets + first_class + column + 1);
  });
}

template <int Cluster>
__device__ void exponentiate(const Exponentials& pass, const CUtensorMap& results, RowRing<Cluster>& ring, int group) {
  Box<tile_classes>& box = shared_memory<Shared<Cluster>>().results[group];
  const bool stores = threadIdx.x % group_threads == 0;
  const int first_sample = blockIdx.x * block_samples + group * group_samples;
  Fragments<> features[boxes_per_row];
  load_features(pass, first_sample, features);
  int labels[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int sample = first_sample + row_of(half);
    labels[half] = static_cast<int>((sample < pass.columns ? pass.label_rows[sample] : -1) - pass.first_row);
  }
  float others[] = {0, 0};
  float best[] = {-infinity<float>, -infinity<float>};

  if (group == 1) hopper::pass(turn_barrier, 2 * group_threads);
  for (int first_class = blockIdx.y * tile_classes; first_class < pass.count; first_class += gridDim.y * tile_classes) {
    Product<tile_classes> scores;
    meet(turn_barrier + group, 2 * group_threads);
    int stage = 0;
#pragma unroll
    for (int part = 0; part < boxes_per_row; ++part) {
      const int earlier = stage;
      stage = ring.next();
      scores.start(features[part], ring.boxes[stage], part > 0);
      if (part == boxes_per_row - 1) hopper::pass(turn_barrier + 1 - group, 2 * group_threads);
      if (part == 0) continue;
      scores.finish_earlier();
      ring.release(earlier);
    }
    scores.finish();
    ring.release(stage);

    hide(scores, pass, first_class, labels);
    float sums[] = {0, 0};
    const float scale = pass.scale * std::numbers::log2e_v<float>;
    scores.each([&](int, int half, float2& pair) {
      best[half] = fmaxf(best[half], fmaxf(pair.x, pair.y));
      pair = {power_of_two(pair.x * scale), power_of_two(pair.y * scale)};
      sums[half] += pair.x + pair.y;
    });
    others[0] += sums[0];
    others[1] += sums[1];

    if (stores) wait_for_stores();
    meet(group_barrier + group, group_threads);
    scores.rounded().write_transposed(box);
    publish_writes();
    meet(group_barrier + group, group_threads);
    if (stores) store_box(&box, results, {first_class, first_sample});
  }
  if (group == 0) meet(turn_barrier, 2 * group_threads);  // the turn that the other group passed last
  if (stores) wait_for_stores();

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    others[half] = over_row(others[half], Add{});
    best[half] = over_row(best[half], [](float a, float b) { return fmaxf(a, b); });
    const int64_t sample = first_sample + row_of(half);
    if (sample >= pass.columns || threadIdx.x % 4 != 0) continue;
    pass.others[sample * pass.parts + blockIdx.y] = others[half];
    pass.best[sample * pass.parts + blockIdx.y] = best[half] * pass.scale;
  }
}

/// `blockIdx.x` chooses the samples. The blocks of one `blockIdx.y` read the same rows at the same time, so all but
/// one find them in the L2 cache.
template <int Cluster>
__global__ void __launch_bounds__(3 * group_threads, 1)
    exponentials(const __grid_constant__ Exponentials pass, const __grid_constant__ CUtensorMap rows,
                 const __grid_constant__ CUtensorMap results) {
  auto& shared = shared_memory<Shared<Cluster>>();
  if (threadIdx.x == 0) shared.barriers.prepare(/*reading_warps=*/8);
  publish_barriers();
  RowRing<Cluster> ring{shared.rows, shared.barriers};
  if (const int group = warpgroup(); group < 2) {
    grow_registers<240>();
    exponentiate(pass, results, ring, group);
  } else {
    shrink_registers<24>();
    if (threadIdx.x % group_threads != 0) return;
    for (int row = blockIdx.y * tile_classes; row < pass.count; row += gridDim.y * tile_classes) {
#pragma unroll 1
      for (int column = 0; column < hopper_width; column += box_width) ring.fetch(rows, {row, column});
    }
    ring.drain();
  }
}

template <int Cluster>
void launch(Device device, const Exponentials& pass) {
  const ClusterLaunch kernel(device, reinterpret_cast<const void*>(exponentials<Cluster>), Cluster, 3 * group_threads,
                             sizeof(Shared<Cluster>));
  kernel.run(dim3(divide_up(pass.columns, block_samples), pass.parts), pass,
             tensor_map(pass.rows, pass.count, pass.width, RowRing<Cluster>::slice_rows),
             tensor_map(pass.exponentials, pass.count, pass.columns, tile_classes));
}

}  // namespace

int64_t exponential_parts(Device device, int64_t count, int64_t columns) {
  return quickest_parts(device, divide_up(columns, block_samples), divide_up(count, tile_classes));
}

void launch_on_hopper(Device device, const Exponentials& pass) {
  divide_up(pass.columns, block_samples) % 2 == 0 ? launch<2>(device, pass) : launch<1>(device, pass);
}

}  // namespace tessera::kernel
