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
#include <tessera/ops/conv/tile_product.cuh>
#include <tessera/ops/hopper/hopper.h>

namespace tessera::kernel {
namespace {

using namespace hopper;

constexpr int block_groups(Job job) { return job == Job::normalised_output ? 4 : 3; }

/// The block's numbered barriers. Each is followed by the second multiplying group's.
enum { turn_barrier = 1, group_barrier = 3 };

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
__device__ void fetch_slabs(const Cut& cut, const Operands& operands, TileMemory<Columns>& shared, Barrier* arrivals) {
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
__device__ void normalise_slabs(const Cut& cut, const ConvPrologue& norm, TileMemory<Columns>& shared) {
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
__device__ void fetch_filters(const Cut& cut, const CUtensorMap& filters, TileMemory<Columns>& shared) {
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

template <Job Kind, Flow Way, int Columns>
__device__ void multiply(const Cut& cut, const ConvResult& result, TileMemory<Columns>& shared, int group) {
  const Turns<Way> turns(cut);
  TileProduct<Columns, Kind, Way> product{turns, shared};
  std::conditional_t<Kind == Job::gradient, GradientEpilogue<Columns>, OutputEpilogue<Columns>> epilogue{
      {result, shared.staged[group], group_barrier + group, turns.column_tile * Columns, 2 * turns.first + group,
       2 * cut.blocks}};

  const auto take_tile = [&]<int Halves>(int turn) {
    const int pixel = turns.pixels(turn).first + product.own_row();
    const unsigned inside[] = {held(turns.taps_inside(pixel)), held(turns.taps_inside(pixel + 64))};
    Product<Columns> sums[2] = {};  // or the compiler would hold the last tile's through its epilogue
    if (turn > 0) meet(turn_barrier + group, 2 * group_threads);
    if constexpr (Kind == Job::gradient) epilogue.look_ahead(turns.pixels(turn), turns.input_pixels(turns.phase(turn)));

    product.template run<Halves>(turns.walk(turn), sums, inside, [&] {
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
  auto& shared = held_shared_memory<TileMemory<Columns>>();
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
    ClusterLaunch(device, kernel, cluster_blocks, block_groups(job) * group_threads, sizeof(TileMemory<Columns>),
                  /*early=*/true)
        .run(dim3(blocks), cut, result, operands, prologue);
  };
  cut.columns == 64 ? run(std::integral_constant<int, 64>{}) : run(std::integral_constant<int, 128>{});
}

}  // namespace tessera::kernel
