// The main loop of implicit_gemm.sm90.cu, and the shared memory that it reads.
#pragma once

#include <tessera/ops/conv/epilogues.cuh>
#include <tessera/ops/hopper/product.cuh>

namespace tessera::kernel::hopper {

enum class Job { output, normalised_output, gradient };

template <int Columns>
struct TileMemory {
  using FilterRing = Ring<Box<64>[Columns / box_width], most_stages>;
  using SlabRing = Ring<char, most_stages>;  // which only counts: a slab's size is not a constant

  TileShare<Columns>::Staged staged[2];
  Box<64> pool[pool_boxes(Columns)];
  bfloat16 zeros[box_width];
  FilterRing::Barriers filter_barriers;
  SlabRing::Barriers slab_barriers;
  Barrier fetched[most_stages];  ///< A slab that the prologue has yet to make `filled`.

  __device__ FilterRing filters(const Cut& cut) {
    return {reinterpret_cast<FilterRing::Slots&>(pool), filter_barriers, cluster_blocks, cut.filter_stages};
  }
  __device__ SlabRing slabs(const Cut& cut) {
    return {reinterpret_cast<SlabRing::Slots&>(pool), slab_barriers, 1, cut.slab_stages};
  }
  __device__ char* slab(const Cut& cut, int stage) {
    return reinterpret_cast<char*>(pool + cut.filter_stages * (Columns / box_width)) + stage * cut.slab_bytes;
  }
};

/// Keeps a value in a register, which the compiler would otherwise work out again in every loop.
__device__ inline uint32_t held(uint32_t value) { return __shfl_sync(~0U, value, threadIdx.x); }

/// The products of one tile. A warp cannot issue an instruction with operands in registers until the one before it has
/// begun, so all else must fit in the gaps: the pixels are read two instructions ahead, and the rest is spread out.
/// Shared memory takes longer than a gap to answer, so a filter's barrier is asked in one and heeded in the next.
template <int Columns, Job Kind, Flow Way>
struct TileProduct {
  static constexpr bool rolls = Way == Flow::rolling;
  const Turns<Way>& turns;
  TileMemory<Columns>& shared;
  const Cut& cut = turns.cut;
  TileMemory<Columns>::FilterRing filters = shared.filters(cut);
  TileMemory<Columns>::SlabRing slabs = shared.slabs(cut);
  uint32_t zeros = held(RowReader::share_of(shared.zeros));
  uint32_t first_row = held(RowReader::share_of(shared.slab(cut, 0)) + own_row() * row_bytes);
  /// The barriers of one block of the cluster, for a lane that signals them; else 0.
  uint32_t filter_releases = held(threadIdx.x % 32 < cluster_blocks && !cut.keeps_filters
                                      ? address_in(threadIdx.x % cluster_blocks, shared.filter_barriers.released)
                                      : 0);

  /// Of a tile's first half.
  __device__ static int own_row() { return warp_in_group() * warp_rows + threadIdx.x % warp_rows; }

  /// Passes over the other group's tile.
  __device__ void skip(const TapWalk& walk) {
    if (!cut.keeps_filters) filters.skip(walk.steps);
    if (!rolls) slabs.skip(walk.slabs);
  }

  /// In a rolling ring both groups wait for every stage and release it, two at each tile.
  __device__ void begin(int group) {
    if (group == 1) skip(turns.walk(0));
    if constexpr (rolls) {
      for (int stage = 1; stage < group + cut.halo_stages; ++stage) slabs.next();
      if (group == 1) release_stage(0);
    }
  }

  /// Waits for a tile's first slab, and returns the stage where it begins.
  __device__ int first_slab() {
    if (rolls) slabs.next();
    const int stage = slabs.next() - (rolls ? cut.halo_stages : 0);
    return rolls && stage < 0 ? stage + cut.slab_stages : stage;
  }

  __device__ void release_slab(int stage) const {
    release_stage(stage);
    if (rolls) release_stage(stage + 1 < cut.slab_stages ? stage + 1 : 0);
  }

  __device__ void release_filter(int stage) const {
    if (filter_releases != 0) Barrier::arrive_at(filter_releases + stage * sizeof(Barrier));
  }

  /// Where a prologue writes to the slabs, each lane arrives for itself, which racecheck can follow.
  __device__ void release_stage(int stage) const {
    Kind == Job::normalised_output ? slabs.barriers.released[stage].arrive() : slabs.release(stage);
  }

  /// Calls `pass_turn()` once it will wait for nothing more that the next tile's group waits for too.
  template <int Halves>
  __device__ void run(const TapWalk& walk, Product<Columns> (&sums)[2], const unsigned (&inside)[2],
                      const auto& pass_turn) {
    const bool keeps_filters = cut.keeps_filters;
    if (keeps_filters) filters.stage = walk.first_place * cut.depth, filters.lap = 0;
    int slab = first_slab();
    if (keeps_filters && walk.slabs == 1) pass_turn();
    uint32_t row = first_row + slab * cut.slab_bytes;
    unsigned tap = walk.first_tap;
    const auto reader = [&](int half) {
      uint32_t at = row + 64 * half * row_bytes;
      if (rolls && at >= address(shared.slab(cut, cut.slab_stages))) at -= cut.slab_stages * cut.slab_bytes;
      return RowReader((inside[half] & tap) != 0 ? at : zeros, row / row_bytes);
    };
    RowReader readers[] = {reader(0), reader(1)};
    Pack<tiles::Pair, 4> pixels[4][2];
    const auto read = [&](int step) {
#pragma unroll
      for (int half = 0; half < Halves; ++half) pixels[step][half] = readers[half].read(step);
    };
    const Operand<Kind == Job::gradient> first_filter(filters.slots);
    auto filter = first_filter.after(filters.stage * sizeof filters.slots[0]);
    const auto start = [&](int step) {
      open_batch();
#pragma unroll
      for (int half = 0; half < Halves; ++half) sums[half].start_step(pixels[step][half], filter, step, true);
      close_batch();
      sums[0].finish_earlier();
    };
    read(0), read(1);
    filters.wait();
    int earlier = -1;
#pragma unroll 1
    for (int left = walk.steps - 1;; --left) {
      read(2);
      start(0);
      read(3);
      if (earlier >= 0) release_filter(earlier);
      const bool ends_slab = turns.ends_slab(tap);
      row += turns.to_next(tap);
      tap = left == 0 ? 0 : tap == walk.last_tap ? walk.first_tap : 2 * tap;
      earlier = filters.stage;
      filters.advance();
      start(1);
      const int finished_slab = slab;
      if (ends_slab) {
        if (!rolls && left > 0) {
          slab = slabs.next();
          row = first_row + slab * cut.slab_bytes;
        }
        const bool has_all = keeps_filters ? !rolls && left == walk.last_slab_taps : left == 0;  // of this tile's loads
        if (has_all) pass_turn();
      }
      readers[0] = reader(0), readers[1] = reader(1);
      read(0);
      const bool has_filter = filters.is_filled();
      start(2);
      read(1);
      if (!has_filter && left > 0) filters.wait();
      start(3);
      filter = first_filter.after(filters.stage * sizeof filters.slots[0]);
      if (ends_slab) release_slab(finished_slab);
      if (left == 0) break;
    }
#pragma unroll
    for (int half = 0; half < Halves; ++half) sums[half].finish();
    release_filter(earlier);
  }
};

}  // namespace tessera::kernel::hopper
