// A convolution as a GEMM of pixels with filters, in which no im2col matrix is ever made, nor fetched.
//
// Channels-last images are one matrix with a row for each pixel, in which a tap's neighbours lie a fixed number of rows
// away. So a tile's 128 rows are fetched once, as a slab with a halo, and each tap reads its operand from there with
// `ldmatrix`. That takes an address for each row, so a neighbour outside the image is simply a row of zeros.
//
// Two warpgroups take tiles in turn: while one multiplies, the other is in its epilogue. A block keeps to one range of
// the result's channels, and shares the fetching of its filters with the other block of its cluster.
// With a prologue, a further warpgroup stands between TMA and those two. cut.cuh says how a stride of 2 fits in.
#include <algorithm>

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/conv/epilogues.cuh>
#include <tessera/ops/conv/prologue.cuh>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/hopper/product.cuh>

namespace tessera::kernel {
namespace {

using namespace hopper;

enum class Job { output, normalised_output, gradient };

constexpr int block_groups(Job job) { return job == Job::normalised_output ? 4 : 3; }

/// The block's numbered barriers. Each is followed by the second multiplying group's.
enum { turn_barrier = 1, group_barrier = 3 };

template <int Columns>
struct Shared {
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

/// The matrices that TMA reads.
struct Operands {
  CUtensorMap pixels;
  CUtensorMap filters;
  CUtensorMap residual;
  const bfloat16* filter_values;
  int64_t filter_count;
  int64_t filter_share;  ///< How many of them a block prefetches.
};

/// For the time in which the kernel before may still be running. The filters are seldom in the L2 cache.
__device__ void warm_up(const Operands& operands) {
  prefetch(operands.pixels);
  prefetch(operands.filters);
  const int64_t first = int64_t{blockIdx.x} * operands.filter_share;
  const int64_t own = min(operands.filter_share, operands.filter_count - first);
  if (own > 0) prefetch(operands.filter_values + first, own * sizeof(bfloat16));
}

/// Of the first phase, for a pixel of the output that may lie in the halo before the first image.
__device__ PixelAxes input_place(const Cut& cut, int pixel, int channel) {
  constexpr int spare_images = 2;
  const auto [line, x] = cut.width.divide_small(pixel + spare_images * cut.height.value() * cut.width.value());
  const auto [image, y] = cut.height.divide_small(line);
  return {channel, static_cast<int>(image) - spare_images, static_cast<int>(2 * x), static_cast<int>(2 * y)};
}

/// `arrivals` has a barrier for each stage.
template <Flow Way, int Columns>
__device__ void fetch_slabs(const Cut& cut, const Operands& operands, Shared<Columns>& shared, Barrier* arrivals) {
  const Turns<Way> turns(cut);
  auto ring = shared.slabs(cut);
  const auto fetch = [&](int first_pixel, int channel, Phase phase) {
    const auto load = [&](char&, Barrier& arrival) {
#pragma unroll 1
      for (int row = 0; row < cut.slab_boxes * cut.slab_box_rows; row += cut.slab_box_rows) {
        const auto load_from = [&](const CUtensorMap& map, int offset) {
          char* const to = shared.slab(cut, ring.stage) + row * row_bytes + offset;
          if constexpr (Way == Flow::gathering) {
            load_every_second(to, map, input_place(cut, first_pixel + row, channel), phase.across, phase.down, arrival);
          } else {
            load_box(to, map, {first_pixel + row, channel}, arrival);
          }
        };
        load_from(operands.pixels, 0);
        if (cut.residual_offset > 0) load_from(operands.residual, cut.residual_offset);
      }
    };
    ring.fill(load, cut.slab_bytes, arrivals[ring.stage]);
  };
  for (int turn = 0; turn < turns.fetching(); ++turn) {
    for (int box = 0; box < cut.depth; ++box) {
#pragma unroll 1
      for (int slab = 0; slab < turns.slabs(); ++slab)
        fetch(turns.rows(turn, slab).first_pixel, box * box_width, Phase(slab));
    }
  }
}

/// The tiles of columns all normalise the same slabs, and take turns to store them.
template <Flow Way, int Columns>
__device__ void normalise_slabs(const Cut& cut, const ConvPrologue& norm, Shared<Columns>& shared) {
  const Turns<Way> turns(cut);
  auto ring = shared.slabs(cut);
  SlabShare share(norm, cut.summed_channels, 0);
  for (int turn = 0; turn < turns.fetching(); ++turn) {
    for (int box = 0, to_store = turns.column_tile; box < cut.depth; ++box) {
      const bool stores = box == to_store;
      if (stores) to_store += cut.column_tiles;
#pragma unroll 1
      for (int slab = 0; slab < turns.slabs(); ++slab, ring.advance()) {
        ring.barriers.released[ring.stage].wait(ring.lap ^ 1);  // the next implies it, but racecheck cannot tell
        shared.fetched[ring.stage].wait(ring.lap);
        SlabRows rows = turns.rows(turn, slab);
        if (!stores) rows.own.count = 0;
        share.normalise({shared.slab(cut, ring.stage), cut.residual_offset, rows}, turns.input_pixels(slab));
        publish_writes();
        ring.barriers.filled[ring.stage].arrive();
      }
      if (cut.depth > 1) share = {norm, cut.summed_channels, (box + 1 < cut.depth ? box + 1 : 0) * box_width};
    }
  }
}

/// A gradient reads the same filters transposed.
template <Flow Way, bool Backward, int Columns>
__device__ void fetch_filters(const Cut& cut, const CUtensorMap& filters, Shared<Columns>& shared) {
  const Turns<Way> turns(cut);
  auto ring = shared.filters(cut);
  for (int turn = 0; turn < (cut.keeps_filters ? turns.of_round : turns.count); ++turn) {
    const TapWalk& walk = turns.walk(turn);
    for (int inner = 0; inner < cut.depth * box_width; inner += box_width) {
      for (int place = walk.first_place; place < walk.first_place + walk.taps; ++place) {
        const int tap = cut.order[place];
        ring.fill([&](auto& boxes, Barrier& filled) {
#pragma unroll
          for (int box = 0; box < Columns / box_width; ++box) {
            const int outer = turns.column_tile * Columns + box * box_width;
            ring.load_for_all(&boxes[box], filters, Backward ? Corner{inner, outer, tap} : Corner{outer, inner, tap},
                              filled);
          }
        });
      }
    }
  }
  if (!cut.keeps_filters) ring.drain();
}

/// The products of one tile. A warp cannot issue an instruction with operands in registers until the one before it has
/// begun, so all else must fit in the gaps: the pixels are read two instructions ahead, and the rest is spread out.
template <int Columns, Job Kind, Flow Way>
struct TileProduct {
  static constexpr bool rolls = Way == Flow::rolling;
  const Turns<Way>& turns;
  Shared<Columns>& shared;
  const Cut& cut = turns.cut;
  Shared<Columns>::FilterRing filters = shared.filters(cut);
  Shared<Columns>::SlabRing slabs = shared.slabs(cut);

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

  /// Where a prologue writes to the slabs, each lane arrives for itself, which racecheck can follow.
  __device__ void release_stage(int stage) const {
    Kind == Job::normalised_output ? slabs.barriers.released[stage].arrive() : slabs.release(stage);
  }

  /// Calls `pass_turn()` once it will wait for nothing more that the next tile's group waits for too.
  template <int Halves>
  __device__ void run(const TapWalk& walk, Product<Columns> (&sums)[2], int own_row, const unsigned (&inside)[2],
                      const auto& pass_turn) {
    const bool keeps_filters = cut.keeps_filters;
    if (keeps_filters) filters.stage = walk.first_place * cut.depth, filters.lap = 0;
    int slab = first_slab();
    if (keeps_filters && walk.slabs == 1) pass_turn();
    const uint32_t zeros = address(shared.zeros);
    const uint32_t first_row = address(shared.slab(cut, 0)) + own_row * row_bytes;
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
    int stage = filters.next();
    const auto start = [&](int step) {
      open_batch();
#pragma unroll
      for (int half = 0; half < Halves; ++half) {
        const Box<64>& box = filters.slots[stage][0];
        Kind == Job::gradient ? sums[half].start_step(pixels[step][half], Transposed{box}, step, true)
                              : sums[half].start_step(pixels[step][half], box, step, true);
      }
      close_batch();
      sums[0].finish_earlier();
    };
    read(0), read(1);
    int earlier = -1;
#pragma unroll 1
    for (int left = walk.steps - 1;; --left) {
      read(2);
      start(0);
      read(3);
      const bool ends_slab = turns.ends_slab(tap);
      row = ends_slab ? first_row + slabs.stage * cut.slab_bytes : row + turns.to_next(tap);
      tap = left == 0 ? 0 : tap == walk.last_tap ? walk.first_tap : 2 * tap;
      start(1);
      readers[0] = reader(0), readers[1] = reader(1);
      const int finished_slab = slab;
      if (!rolls && ends_slab && left > 0) {
        slab = slabs.next();
        if (keeps_filters && left == walk.last_slab_taps) pass_turn();
      }
      read(0);
      start(2);
      read(1);
      if (earlier >= 0 && !keeps_filters) filters.release(earlier);
      start(3);
      if (ends_slab) release_slab(finished_slab);
      earlier = stage;
      if (left == 0) break;
      stage = filters.next();
    }
    if (!keeps_filters) pass_turn();
#pragma unroll
    for (int half = 0; half < Halves; ++half) sums[half].finish();
    if (!keeps_filters) filters.release(earlier);
  }
};

template <Job Kind, Flow Way, int Columns>
__device__ void multiply(const Cut& cut, const ConvResult& result, Shared<Columns>& shared, int group) {
  const Turns<Way> turns(cut);
  TileProduct<Columns, Kind, Way> product{turns, shared};
  std::conditional_t<Kind == Job::gradient, GradientEpilogue<Columns>, OutputEpilogue<Columns>> epilogue{
      {result, shared.staged[group], group_barrier + group, turns.column_tile * Columns, 2 * turns.first + group,
       2 * cut.blocks}};
  const int own_row = warp_in_group() * warp_rows + threadIdx.x % warp_rows;

  const auto take_tile = [&]<int Halves>(int turn) {
    const PixelRange tile = turns.pixels(turn);
    unsigned inside[] = {turns.taps_inside(tile.first + own_row), turns.taps_inside(tile.first + own_row + 64)};
    for (unsigned& taps : inside)
      taps = __shfl_sync(~0U, taps, threadIdx.x);  // or the main loop would work them out again
    Product<Columns> sums[2] = {};                 // or the compiler would hold the last tile's through its epilogue
    if (turn > 0) meet(turn_barrier + group, 2 * group_threads);
    if constexpr (Kind == Job::gradient) epilogue.look_ahead(tile, turns.input_pixels(turns.phase(turn)));

    product.template run<Halves>(turns.walk(turn), sums, own_row, inside, [&] {
      if (turn + 1 < turns.count) pass(turn_barrier + 1 - group, 2 * group_threads);
    });

#pragma unroll
    for (int box = 0; box < Halves * Columns / box_width; ++box)
      sums[box % Halves].rounded(box / Halves).write(shared.staged[group][box % Halves][box / Halves]);
  };

  product.begin(group);
  for (int turn = group; turn < turns.count; product.skip(turns.walk(turn + 1)), turn += 2) {
    const bool whole = Columns == box_width || turns.size(turn) == tile_pixels;
    whole ? take_tile.template operator()<2>(turn) : take_tile.template operator()<1>(turn);
    epilogue.own.meet();
    if constexpr (Kind == Job::gradient) {
      epilogue.take(turns.pixels(turn), turns.input_pixels(turns.phase(turn)));
    } else {
      epilogue.take(turns.pixels(turn));
    }
  }
  epilogue.finish();
}

/// Without a prologue it leaves the registers for a small block of another kernel.
template <int Columns, Job Kind, Flow Way>
__global__ void __maxnreg__(Kind == Job::normalised_output ? 128 : 160)
    convolve(const __grid_constant__ Cut cut, const __grid_constant__ ConvResult result,
             const __grid_constant__ Operands operands, const __grid_constant__ ConvPrologue prologue) {
  constexpr bool backward = Kind == Job::gradient;
  constexpr bool normalises = Kind == Job::normalised_output;
  constexpr int slab_readers = (Way == Flow::rolling ? 2 : 1) * (normalises ? group_threads : 4);
  auto& shared = shared_memory<Shared<Columns>>();
  if (threadIdx.x == 0) shared.filter_barriers.prepare(/*reading_warps=*/4 * cluster_blocks);
  if (threadIdx.x == 32) shared.slab_barriers.prepare(slab_readers, normalises ? group_threads : 1);
  if (threadIdx.x < most_stages && normalises) shared.fetched[threadIdx.x].expect_arrivals(1);
  if (threadIdx.x < box_width) shared.zeros[threadIdx.x] = bfloat16(0);
  if (threadIdx.x == 64) warm_up(operands);
  publish_barriers();
  // A norm's input was complete before the kernel that makes its table began, so the slabs need not wait for that.
  if (!normalises || threadIdx.x / 32 != 2 * group_threads / 32) on_cuda::await_earlier_kernel();
  if (const int group = warpgroup(); group < 2) {
    grow_registers<normalises ? 208 : 224>();
    multiply<Kind, Way>(cut, result, shared, group);
  } else if (group == 2) {
    shrink_registers<normalises ? 24 : 32>();
    if (threadIdx.x == 2 * group_threads)
      fetch_slabs<Way>(cut, operands, shared, normalises ? shared.fetched : shared.slab_barriers.filled);
    if (threadIdx.x == 2 * group_threads + 32) fetch_filters<Way, backward>(cut, operands.filters, shared);
  } else if constexpr (normalises) {
    shrink_registers<72>();
    normalise_slabs<Way>(cut, prologue, shared);
  }
}

template <int Columns, Flow Forward, Flow Backward = Forward>
const void* kernel_for(Job job) {
  const std::array functions{convolve<Columns, Job::output, Forward>,
                             convolve<Columns, Job::normalised_output, Forward>,
                             convolve<Columns, Job::gradient, Backward>};
  return reinterpret_cast<const void*>(functions[static_cast<int>(job)]);
}

}  // namespace

void convolve_on_hopper(Device device, const Convolution& conv, const ConvEpilogue& epilogue,
                        const ConvPrologue& prologue) {
  const Cut cut = cut_of(device, conv, prologue);
  const bool backward = is_backward(conv);
  const ConvResult result{static_cast<bfloat16*>(backward ? conv.x : conv.y), static_cast<int>(result_channels(conv)),
                          epilogue};
  const Job job = backward ? Job::gradient : prologue.norm_input != nullptr ? Job::normalised_output : Job::output;
  const auto slabs_of = [&](const void* pixels) {
    const auto* const values = static_cast<const bfloat16*>(pixels);
    if (backward || !is_strided(conv)) return tensor_map(values, cut.pixels, cut.summed_channels, cut.slab_box_rows);
    const PixelAxes sizes{cut.summed_channels, static_cast<int>(conv.images), static_cast<int>(conv.input[1]),
                          static_cast<int>(conv.input[0])};
    return every_second_map(values, sizes, cut.slab_box_rows, /*needs_others=*/cut.phases > 1);
  };
  const int blocks = cut.blocks * cut.column_tiles;
  const int64_t taps = conv.window[0] * conv.window[1];
  const int64_t filter_count = conv.filters * taps * conv.channels;
  const Operands operands{slabs_of(job == Job::normalised_output ? prologue.norm_input
                                   : backward                    ? conv.y
                                                                 : conv.x),
                          tensor_map(static_cast<bfloat16*>(conv.w), conv.filters, conv.channels, box_width, taps,
                                     {.rows = taps * conv.channels, .matrices = conv.channels}),
                          prologue.residual != nullptr ? slabs_of(prologue.residual) : CUtensorMap{},
                          static_cast<bfloat16*>(conv.w),
                          filter_count,
                          std::min<int64_t>(round_up(divide_up(filter_count, blocks), 8), 1 << 15)};
  const auto run = [&]<int Columns>(std::integral_constant<int, Columns>) {
    const void* const kernel = is_strided(conv)      ? kernel_for<Columns, Flow::gathering, Flow::spreading>(job)
                               : cut.halo_stages > 0 ? kernel_for<box_width, Flow::rolling>(job)
                                                     : kernel_for<Columns, Flow::same>(job);
    ClusterLaunch(device, kernel, cluster_blocks, block_groups(job) * group_threads, sizeof(Shared<Columns>),
                  /*early=*/true)
        .run(dim3(blocks), cut, result, operands, prologue);
  };
  cut.columns == 64 ? run(std::integral_constant<int, 64>{}) : run(std::integral_constant<int, 128>{});
}

}  // namespace tessera::kernel
