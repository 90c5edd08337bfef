// The weight's gradient and its update as one kernel, so that the gradient never reaches memory.
//
// The update is bound by memory and the product by the tensor cores, so they run side by side. Two warpgroups multiply
// out 64 whole rows and leave them in shared memory. Seven more warps take a row each from there, and stream the weight
// and the momentum while the next tile is multiplied. The last warp fetches the operands.
#include <algorithm>

#include <tessera/ops/hopper/product.cuh>
#include <tessera/ops/hopper/warpgroup.cuh>
#include <tessera/ops/margin/hopper_kernels.h>
#include <tessera/ops/margin/lane_row.cuh>

namespace tessera::kernel {
namespace {

using namespace hopper;

constexpr int tile_classes = 64;
constexpr int quarter = hopper_width / 4;
constexpr int multiplying_warps = 8;
constexpr int updating_warps = 7;

/// Every tile needs all the factors, so the blocks of a cluster share the fetching.
constexpr int cluster = 2;
using FactorRing = Ring<quarter, 5, cluster>;

struct Shared {
  FactorRing::Boxes factors;
  /// One comes with the first of every four boxes of factors. When the ring has room for that, the one before last is
  /// no longer read.
  Box<tile_classes> exponentials[2];
  float gradient[tile_classes][hopper_width + 8];  ///< Padded, so that a warp's writes meet in no bank.
  FactorRing::Barriers barriers;
  Barrier gradient_written;
  Barrier gradient_read;
};

/// Calls `visit` with the first class of each of this block's tiles. The blocks of a cluster get equally many.
__device__ void each_tile(const ProductUpdate& pass, const auto& visit) {
  const int lead = blockIdx.x % cluster * tile_classes;
  for (int first = blockIdx.x * tile_classes; first - lead < pass.count; first += gridDim.x * tile_classes)
    visit(first);
}

__device__ void fetch(const ProductUpdate& pass, const CUtensorMap& exponentials, const CUtensorMap& factors,
                      Shared& shared) {
  FactorRing ring{shared.factors, shared.barriers};
  int slot = 0;
  each_tile(pass, [&](int first_class) {
    for (int sample = 0; sample < pass.columns; sample += box_width, slot ^= 1) {
      Barrier& filled = ring.fetch(factors, {0, sample}, sizeof(Box<tile_classes>));
      load_box(&shared.exponentials[slot], exponentials, {first_class, sample}, filled);
      for (int column = quarter; column < hopper_width; column += quarter) ring.fetch(factors, {column, sample});
    }
  });
  ring.drain();
}

/// A group has every other quarter of the columns. It waits for the other group's boxes too, or it could lap them.
__device__ void multiply(const ProductUpdate& pass, Shared& shared, int group) {
  FactorRing ring{shared.factors, shared.barriers};
  int slot = 0;
  uint32_t lap = 0;
  each_tile(pass, [&](int) {
    Product<quarter> sums[2];
    for (int sample = 0; sample < pass.columns; sample += box_width, slot ^= 1) {
#pragma unroll
      for (auto& sum : sums) {
        if (group == 1) ring.release(ring.next());
        const int stage = ring.next();
        sum.start(shared.exponentials[slot], ring.boxes[stage], sample > 0);
        sum.finish();
        ring.release(stage);
        if (group == 0) ring.release(ring.next());
      }
    }
    shared.gradient_read.wait(lap ^= 1);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      sums[i].each([&](int block, int half, float2 pair) {
        float* const row = shared.gradient[row_of(half)];
        *reinterpret_cast<float2*>(row + (2 * i + group) * quarter + column_of(block)) = pair;
      });
    }
    shared.gradient_written.arrive();
  });
}

__device__ void update(const ProductUpdate& pass, Shared& shared, int warp) {
  const UpdateRows<float>& u = pass.update;
  const Stepper<float> step = stepper_of<false>(u);
  const int width = static_cast<int>(u.width);

  // The warps take turns over the rows of all the block's tiles. Each asks the L2 cache for its next row, so that few
  // warps keep many bytes in flight. A row that is asked for any earlier is often evicted before its turn.
  const auto class_of = [](int turn) {
    return (turn / tile_classes * gridDim.x + blockIdx.x) * tile_classes + turn % tile_classes;
  };
  const auto look_at = [&](int turn) {
    const float* const matrix = threadIdx.x % 32 == 0 ? u.weight : threadIdx.x % 32 == 1 ? u.first : nullptr;
    if (matrix == nullptr || class_of(turn) >= pass.count) return;
    const int64_t row = u.weight_row(class_of(turn));
    if (row >= 0) prefetch(matrix + row * width, width * sizeof(float));
  };
  int turn = warp;
  int end = 0;
  uint32_t lap = 1;
  each_tile(pass, [&](int) {
    shared.gradient_written.wait(lap ^= 1);
    for (end += tile_classes; turn < end; turn += updating_warps) {
      look_at(turn + updating_warps);
      const int scored = class_of(turn);
      const int64_t row = scored < pass.count ? u.weight_row(scored) : -1;
      const int first_sample = row >= 0 ? pass.first_sample[scored] : -1;
      LaneRow gradient(shared.gradient[turn % tile_classes], 0, hopper_width);
      if (turn + updating_warps >= end) shared.gradient_read.arrive();
      if (row < 0) continue;

      RowUpdate<false> state{u, row * width};
      for (int sample = first_sample; sample >= 0; sample = pass.next_sample[sample]) {
        gradient.add(pass.label_terms + int64_t{sample} * width, width);
      }
      state.apply(step, gradient);
    }
  });
}

__global__ void __launch_bounds__(4 * group_threads, 1)
    product_update(const __grid_constant__ ProductUpdate pass, const __grid_constant__ CUtensorMap exponentials,
                   const __grid_constant__ CUtensorMap factors) {
  if (*pass.update.failed_step != 0) return;
  auto& shared = shared_memory<Shared>();
  if (threadIdx.x == 0) {
    shared.barriers.prepare(multiplying_warps);
    shared.gradient_written.expect_arrivals(32 * multiplying_warps);
    shared.gradient_read.expect_arrivals(32 * updating_warps);
  }
  publish_barriers();
  if (const int group = warpgroup(); group < 2) {
    grow_registers<160>();
    multiply(pass, shared, group);
  } else {
    shrink_registers<96>();
    const int warp = threadIdx.x / 32 - multiplying_warps;
    if (warp < updating_warps) {
      update(pass, shared, warp);
    } else if (threadIdx.x % 32 == 0) {
      fetch(pass, exponentials, factors, shared);
    }
  }
}

}  // namespace

void launch_on_hopper(Device device, const ProductUpdate& pass) {
  const ClusterLaunch kernel(device, reinterpret_cast<const void*>(product_update), cluster, 4 * group_threads,
                             sizeof(Shared));
  const int64_t clusters = std::min<int64_t>(kernel.resident_clusters(), divide_up(pass.count, cluster * tile_classes));
  kernel.run(dim3(clusters * cluster), pass, tensor_map(pass.exponentials, pass.count, pass.columns, tile_classes),
             tensor_map(pass.factors, pass.update.width, pass.columns, FactorRing::slice_rows));
}

}  // namespace tessera::kernel
