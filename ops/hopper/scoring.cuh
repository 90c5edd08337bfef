// The GEMM of a few queries with very many rows, for kernels that use each tile of scores where it arises.
//
// A block keeps 128 queries for its whole life, 64 in each of two warpgroups, and streams rows past them. Up to 512
// values of a query lie in registers, and the groups then take turns on the tensor cores: while one multiplies, the
// other works on its scores. The rest of a longer query takes its room from the ring, which is then too short for
// turns.
//
// `blockIdx.x` chooses the queries. The blocks of one `blockIdx.y` read the same rows at the same time, so all but one
// find them in the L2 cache.
#pragma once

#include <algorithm>

#include <tessera/core/kernel/geometry.h>
#include <tessera/core/kernel/math.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/hopper/product.cuh>
#include <tessera/ops/hopper/warpgroup.cuh>
#include <tessera/ops/warp_rows.cuh>

namespace tessera::kernel::hopper {

constexpr int group_queries = scored_queries / 2;
using ScoreTile = Product<scored_rows>;

/// What a warpgroup gives its epilogue.
struct ScoringGroup {
  int group;
  int first_query;
  Box<scored_rows>& scratch;
  /// The factor and the offset of each row of the tile. It is the epilogue's to use once the last tile is done.
  float2 (&terms)[scored_rows];

  __device__ void meet() const { hopper::meet(3 + group, group_threads); }

  /// Of the rows `column_of(block)` and the next: a factor, an offset, a factor and an offset.
  __device__ float4 terms_of(int block) const { return *reinterpret_cast<const float4*>(terms + column_of(block)); }
};

/// Whether a tile's scores need their `terms`. These hide the rows past the end too.
__device__ inline bool has_terms(const Scoring& scoring, int first_row) {
  return scoring.factors != nullptr || scoring.offsets != nullptr || scoring.count - first_row < scored_rows;
}

template <int Boxes>
struct ScoringMemory {
  static constexpr int held_boxes = std::min(Boxes, 8);
  static constexpr int stages = 12 - (Boxes - held_boxes);
  using RowRing = Ring<Box<scored_rows>, stages>;

  Box<scored_rows> boxes[12];  ///< The ring, and after it the rest of the queries.
  Box<scored_rows> scratch[2];
  alignas(16) float2 terms[2][scored_rows];
  RowRing::Barriers barriers;

  __device__ RowRing ring(int cluster) { return {reinterpret_cast<RowRing::Slots&>(boxes), barriers, cluster}; }
  __device__ Box<group_queries>& queries(int group, int box) {
    return reinterpret_cast<Box<group_queries>*>(&boxes[stages + box - held_boxes])[group];
  }
};

__device__ inline Fragments<> load_queries(const Scoring& scoring, int first_query, int box) {
  const int first_column = box * box_width;
  const auto rows = tiles::WarpRows<box_width>::load(
      {scoring.queries + first_column, scoring.width, scoring.query_count, scoring.width - first_column},
      first_query + warp_in_group() * warp_rows);
  return {{rows.steps[0], rows.steps[1], rows.steps[2], rows.steps[3]}};
}

__device__ inline float2 load_terms(const Scoring& scoring, int first_row) {
  const int row = first_row + threadIdx.x % group_threads;
  if (row >= scoring.count) return {1, -infinity<float>};
  return {scoring.factors != nullptr ? scoring.factors[row] : 1, scoring.offsets != nullptr ? scoring.offsets[row] : 0};
}

template <int Boxes, class Epilogue>
__device__ void score_tiles(const Scoring& scoring, const typename Epilogue::Arguments& arguments, int cluster,
                            int group) {
  using Memory = ScoringMemory<Boxes>;
  constexpr bool take_turns = Boxes == Memory::held_boxes;
  constexpr int turn_barrier = 1;  // followed by the second group's
  Memory& memory = shared_memory<Memory>();
  auto ring = memory.ring(cluster);
  const ScoringGroup own{group, static_cast<int>(blockIdx.x) * scored_queries + group * group_queries,
                         memory.scratch[group], memory.terms[group]};

#pragma unroll 1
  for (int box = Memory::held_boxes; box < Boxes; ++box)
    load_queries(scoring, own.first_query, box).write(memory.queries(group, box));
  publish_writes();
  Fragments<> queries[Memory::held_boxes];
#pragma unroll
  for (int box = 0; box < Memory::held_boxes; ++box) queries[box] = load_queries(scoring, own.first_query, box);
  Epilogue epilogue{scoring, arguments, own};

  const int stride = gridDim.y * scoring.tile_rows;
  float2 terms = load_terms(scoring, blockIdx.y * scoring.tile_rows);
  if (take_turns && group == 1) pass(turn_barrier, 2 * group_threads);
  for (int first_row = blockIdx.y * scoring.tile_rows; first_row < scoring.count; first_row += stride) {
    own.terms[threadIdx.x % group_threads] = terms;
    terms = load_terms(scoring, first_row + stride);
    take_turns ? meet(turn_barrier + group, 2 * group_threads) : own.meet();
    ScoreTile scores;
    int stage = 0;
#pragma unroll
    for (int box = 0; box < Boxes; ++box) {
      const int earlier = stage;
      stage = ring.next();
      if (box < Memory::held_boxes) {
        scores.start(queries[box % Memory::held_boxes], ring.slots[stage], box > 0);
      } else {
        scores.start(memory.queries(group, box), ring.slots[stage], true);
      }
      if (take_turns && box == Boxes - 1) pass(turn_barrier + 1 - group, 2 * group_threads);
      if (box == 0) continue;
      scores.finish_earlier();
      if (!Epilogue::reads_rows) ring.release(earlier);
    }
    scores.finish();
    if constexpr (Epilogue::reads_rows) {
      static_assert(Memory::stages % Boxes == 0);  // so that a tile's boxes are adjacent
      epilogue.take(scores, first_row, &ring.slots[stage + 1 - Boxes]);
      for (int box = 0; box < Boxes; ++box) ring.release(stage - box);
    } else {
      ring.release(stage);
      epilogue.take(scores, first_row);
    }
  }
  if (take_turns && group == 0) meet(turn_barrier, 2 * group_threads);  // the turn that the other group passed last
  epilogue.finish();
}

/// Each thread of a group makes an `Epilogue(scoring, arguments, group)`, and calls its `take(scores, first_row)` for
/// each tile and then its `finish()`. If `take` reads the terms, it has the group meet afterwards. One that
/// `reads_rows` is also given the tile's boxes, and serves only the narrowest rows.
template <int Boxes, class Epilogue>
__global__ void __launch_bounds__(3 * group_threads, 1)
    scoring_kernel(const __grid_constant__ Scoring scoring, const __grid_constant__ CUtensorMap rows,
                   const __grid_constant__ typename Epilogue::Arguments arguments, int cluster) {
  if (Epilogue::is_needless(scoring, arguments)) return;
  auto& memory = shared_memory<ScoringMemory<Boxes>>();
  if (threadIdx.x == 0) memory.barriers.prepare(/*reading_warps=*/8 * cluster);
  publish_barriers();
  if (const int group = warpgroup(); group < 2) {
    grow_registers<240>();
    score_tiles<Boxes, Epilogue>(scoring, arguments, cluster, group);
  } else {
    shrink_registers<24>();
    if (threadIdx.x % group_threads != 0) return;
    auto ring = memory.ring(cluster);
    for (int row = blockIdx.y * scoring.tile_rows; row < scoring.count; row += gridDim.y * scoring.tile_rows) {
#pragma unroll 1
      for (int box = 0; box < Boxes; ++box) ring.fetch(rows, {row, box * box_width});
    }
    ring.drain();
  }
}

template <class Epilogue, int Boxes = 2>
void launch_scoring(Device device, const Scoring& scoring, const typename Epilogue::Arguments& arguments) {
  if constexpr (Boxes * box_width < widest_scored_row && !Epilogue::reads_rows) {
    constexpr int wider = Boxes + (Boxes < 8 ? 2 : 4);
    if (scoring.width > Boxes * box_width) return launch_scoring<Epilogue, wider>(device, scoring, arguments);
  }
  const int64_t blocks = divide_up(scoring.query_count, scored_queries);
  const int cluster = blocks % 2 == 0 ? 2 : 1;
  const ClusterLaunch kernel(device, reinterpret_cast<const void*>(scoring_kernel<Boxes, Epilogue>), cluster,
                             3 * group_threads, sizeof(ScoringMemory<Boxes>));
  kernel.run(dim3(blocks, scoring_parts(device, scoring)), scoring,
             tensor_map(scoring.rows, scoring.count, scoring.width, scored_rows), arguments, cluster);
}

}  // namespace tessera::kernel::hopper
