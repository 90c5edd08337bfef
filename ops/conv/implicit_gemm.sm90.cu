// A convolution as a GEMM of pixels with filters, in which no im2col matrix is ever made, nor fetched.
//
// Channels-last images are one matrix with a row for each pixel, in which a tap's neighbours lie a fixed number of rows
// away. So a tile's 128 rows are fetched once, as a slab with a halo, and each tap reads its operand from there with
// `ldmatrix`. That takes an address for each row, so a neighbour outside the image is simply a row of zeros.
//
// Two warpgroups take tiles in turn: while one multiplies, the other is in its epilogue. A block keeps to one range of
// the result's channels, and shares the fetching of its filters with the other block of its cluster.
// With a prologue, a further warpgroup stands between TMA and those two.
#include <algorithm>

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/conv/epilogues.cuh>
#include <tessera/ops/conv/prologue.cuh>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/hopper/product.cuh>

namespace tessera::kernel {
namespace {

using namespace hopper;

constexpr int cluster = 2;
constexpr int most_stages = 12;
constexpr int row_bytes = box_width * sizeof(bfloat16);

enum class Job { output, normalised_output, gradient };

constexpr int block_groups(Job job) { return job == Job::normalised_output ? 4 : 3; }

/// The block's numbered barriers. Each is followed by the second multiplying group's.
enum { turn_barrier = 1, group_barrier = 3 };

/// The boxes that the two rings share.
constexpr int pool_boxes(int columns) { return 28 - 4 * columns / box_width; }

/// How the work is cut. It depends on the sizes and the card alone.
struct Cut {
  int height;
  int width;
  int reach;  ///< Of the window, to each side: 0 or 1.
  int summed_channels;
  int depth;  ///< Those in boxes.
  int columns;
  int column_tiles;
  int pixels;
  int whole_turns;  ///< In which every block has a whole tile.
  int last_pixels;  ///< Of the tiles after those: half as many if that is enough, so that more blocks get one.
  int blocks;       ///< For each tile of columns.
  int slab_boxes;
  int slab_box_rows;
  int slab_stages;
  int filter_stages;
  // These follow from the others, but the main loop has no time to work them out.
  int halo;
  int taps;
  unsigned last_tap;  ///< As a bit.
  int to_next_line;   ///< The bytes from the last tap of a line to the first of the next.
  int steps;
  int slab_bytes;
  int residual_offset;  ///< In a slab's bytes, if the prologue has a residual; else 0.
  bool keeps_filters;   ///< The ring holds them all, so they are fetched only once.
};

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
    return {reinterpret_cast<FilterRing::Slots&>(pool), filter_barriers, cluster, cut.filter_stages};
  }
  __device__ SlabRing slabs(const Cut& cut) {
    return {reinterpret_cast<SlabRing::Slots&>(pool), slab_barriers, 1, cut.slab_stages};
  }
  __device__ char* slab(const Cut& cut, int stage) {
    return reinterpret_cast<char*>(pool + cut.filter_stages * (Columns / box_width)) + stage * cut.slab_bytes;
  }
};

/// This block's tiles. Those of a cluster have equally many, so the last may lie past the end.
struct Tiles {
  const Cut& cut;
  int column_tile;
  int first;
  int count;

  __device__ explicit Tiles(const Cut& whole) : cut(whole) {
    const int pair = blockIdx.x / cluster;
    const int leading = pair / cut.column_tiles * cluster;
    column_tile = pair % cut.column_tiles;
    first = leading + blockIdx.x % cluster;
    count = cut.whole_turns + (start(cut.whole_turns, leading) < cut.pixels ? 1 : 0);
  }
  __device__ int size(int turn) const { return turn < cut.whole_turns ? tile_pixels : cut.last_pixels; }
  __device__ int start(int turn, int block) const { return turn * cut.blocks * tile_pixels + block * size(turn); }
  __device__ PixelRange pixels(int turn) const {
    return {start(turn, first), max(min(cut.pixels - start(turn, first), size(turn)), 0)};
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

/// `arrivals` has a barrier for each stage.
template <int Columns>
__device__ void fetch_slabs(const Cut& cut, const Operands& operands, Shared<Columns>& shared, Barrier* arrivals) {
  const Tiles tiles(cut);
  auto ring = shared.slabs(cut);
  for (int turn = 0; turn < tiles.count; ++turn) {
    for (int box = 0; box < cut.depth; ++box, ring.advance()) {
      ring.barriers.released[ring.stage].wait(ring.lap ^ 1);
      Barrier& arrival = arrivals[ring.stage];
      arrival.arrive_expecting(cut.slab_bytes);
#pragma unroll 1
      for (int row = 0; row < cut.slab_boxes * cut.slab_box_rows; row += cut.slab_box_rows) {
        char* const to = shared.slab(cut, ring.stage) + row * row_bytes;
        const Corner from{tiles.pixels(turn).first - cut.halo + row, box * box_width};
        load_box(to, operands.pixels, from, arrival);
        if (cut.residual_offset > 0) load_box(to + cut.residual_offset, operands.residual, from, arrival);
      }
    }
  }
}

/// The tiles of columns all normalise the same slabs, and take turns to store them.
template <int Columns>
__device__ void normalise_slabs(const Cut& cut, const ConvPrologue& norm, Shared<Columns>& shared) {
  const Tiles tiles(cut);
  auto ring = shared.slabs(cut);
  SlabShare share(norm, cut.summed_channels, 0);
  for (int turn = 0; turn < tiles.count; ++turn) {
    const PixelRange tile = tiles.pixels(turn);
    for (int box = 0, to_store = tiles.column_tile; box < cut.depth; ++box, ring.advance()) {
      const bool stores = box == to_store;
      if (stores) to_store += cut.column_tiles;
      ring.barriers.released[ring.stage].wait(ring.lap ^ 1);  // the next implies it, but racecheck cannot tell
      shared.fetched[ring.stage].wait(ring.lap);
      share.normalise({shared.slab(cut, ring.stage), cut.residual_offset, tiles.size(turn) + 2 * cut.halo,
                       tile.first - cut.halo, cut.halo, stores ? tile.count : 0});
      publish_writes();
      ring.barriers.filled[ring.stage].arrive();
      if (cut.depth > 1) share = {norm, cut.summed_channels, (box + 1 < cut.depth ? box + 1 : 0) * box_width};
    }
  }
}

/// A gradient reads the same filters transposed, and with their taps reversed.
template <int Columns, bool Backward>
__device__ void fetch_filters(const Cut& cut, const CUtensorMap& filters, Shared<Columns>& shared) {
  const Tiles tiles(cut);
  auto ring = shared.filters(cut);
  for (int turn = 0; turn < (cut.keeps_filters ? 1 : tiles.count); ++turn) {
    for (int inner = 0; inner < cut.depth * box_width; inner += box_width) {
      for (int tap = 0; tap < cut.taps; ++tap) {
        ring.fill([&](auto& boxes, Barrier& filled) {
#pragma unroll
          for (int box = 0; box < Columns / box_width; ++box) {
            const int outer = tiles.column_tile * Columns + box * box_width;
            ring.load_for_all(&boxes[box], filters,
                              Backward ? Corner{inner, outer, cut.taps - 1 - tap} : Corner{outer, inner, tap}, filled);
          }
        });
      }
    }
  }
  if (!cut.keeps_filters) ring.drain();
}

/// A bit for each tap that lies inside the pixel's image.
__device__ unsigned taps_inside(const Cut& cut, unsigned pixel) {
  if (cut.reach == 0) return 1;
  const unsigned line = pixel / cut.width;
  const unsigned x = pixel - line * cut.width;
  const unsigned y = line % cut.height;
  const unsigned across = (x > 0 ? 1 : 0) | 2 | (x + 1 < cut.width ? 4 : 0);
  return (y > 0 ? across : 0) | across << 3 | (y + 1 < cut.height ? across << 6 : 0);
}

/// The products of one tile. A warp cannot issue an instruction with operands in registers until the one before it has
/// begun, so all else must fit in the gaps: the pixels are read two instructions ahead, and the rest is spread out.
template <int Columns, Job Kind>
struct TileProduct {
  const Cut& cut;
  Shared<Columns>& shared;
  Shared<Columns>::FilterRing filters = shared.filters(cut);
  Shared<Columns>::SlabRing slabs = shared.slabs(cut);

  __device__ void skip_tile() {
    if (!cut.keeps_filters) filters.skip(cut.steps);
    slabs.skip(cut.depth);
  }

  /// Where a prologue writes to the slabs, each lane arrives for itself, which racecheck can follow.
  __device__ void release_slab(int stage) const {
    Kind == Job::normalised_output ? slabs.barriers.released[stage].arrive() : slabs.release(stage);
  }

  /// Calls `pass_turn()` once it will wait for nothing more that the next tile's group waits for too.
  template <int Halves>
  __device__ void run(Product<Columns> (&sums)[2], int own_row, const unsigned (&inside)[2], const auto& pass_turn) {
    const bool keeps_filters = cut.keeps_filters;
    if (keeps_filters) filters.stage = 0, filters.lap = 0;
    int slab = slabs.next();
    if (keeps_filters && cut.depth == 1) pass_turn();
    const uint32_t zeros = address(shared.zeros);
    const uint32_t first_row = address(shared.slab(cut, 0)) + own_row * row_bytes;
    uint32_t row = first_row + slab * cut.slab_bytes;
    unsigned tap = 1;  // as a bit
    const auto reader = [&](int half) {
      return RowReader((inside[half] & tap) != 0 ? row + 64 * half * row_bytes : zeros, row / row_bytes);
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
    for (int left = cut.steps - 1;; --left) {
      read(2);
      start(0);
      read(3);
      constexpr unsigned ends_of_lines = 0b100'100;
      const bool ends_slab = tap == cut.last_tap;
      row = ends_slab ? first_row + slabs.stage * cut.slab_bytes
                      : row + ((tap & ends_of_lines) != 0 ? cut.to_next_line : row_bytes);
      tap = left == 0 ? 0 : ends_slab ? 1 : 2 * tap;
      start(1);
      readers[0] = reader(0), readers[1] = reader(1);
      const int finished_slab = slab;
      if (ends_slab && left > 0) {
        slab = slabs.next();
        if (keeps_filters && left == cut.taps) pass_turn();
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

template <int Columns, Job Kind>
__device__ void multiply(const Cut& cut, const ConvResult& result, Shared<Columns>& shared, int group) {
  const Tiles tiles(cut);
  TileProduct<Columns, Kind> product{cut, shared};
  std::conditional_t<Kind == Job::gradient, GradientEpilogue<Columns>, OutputEpilogue<Columns>> epilogue{
      {result, shared.staged[group], group_barrier + group, tiles.column_tile * Columns, 2 * tiles.first + group,
       2 * cut.blocks}};
  const int own_row = warp_in_group() * warp_rows + threadIdx.x % warp_rows;

  const auto take_tile = [&]<int Halves>(int turn) {
    const PixelRange tile = tiles.pixels(turn);
    const unsigned inside[] = {taps_inside(cut, tile.first + own_row), taps_inside(cut, tile.first + own_row + 64)};
    Product<Columns> sums[2] = {};  // or the compiler would hold the last tile's through its epilogue
    if (turn > 0) meet(turn_barrier + group, 2 * group_threads);
    epilogue.look_ahead(tile);

    product.template run<Halves>(sums, own_row, inside, [&] {
      if (turn + 1 < tiles.count) pass(turn_barrier + 1 - group, 2 * group_threads);
    });

#pragma unroll
    for (int box = 0; box < Halves * Columns / box_width; ++box)
      sums[box % Halves].rounded(box / Halves).write(shared.staged[group][box % Halves][box / Halves]);
  };

  if (group == 1) product.skip_tile();
  for (int turn = group; turn < tiles.count; turn += 2, product.skip_tile()) {
    const bool whole = Columns == box_width || tiles.size(turn) == tile_pixels;
    whole ? take_tile.template operator()<2>(turn) : take_tile.template operator()<1>(turn);
    epilogue.own.meet();
    epilogue.take(tiles.pixels(turn));
  }
  epilogue.finish();
}

/// Without a prologue it leaves the registers for a small block of another kernel.
template <int Columns, Job Kind>
__global__ void __maxnreg__(Kind == Job::normalised_output ? 128 : 160)
    convolve(const __grid_constant__ Cut cut, const __grid_constant__ ConvResult result,
             const __grid_constant__ Operands operands, const __grid_constant__ ConvPrologue prologue) {
  constexpr bool backward = Kind == Job::gradient;
  constexpr bool normalises = Kind == Job::normalised_output;
  auto& shared = shared_memory<Shared<Columns>>();
  if (threadIdx.x == 0) shared.filter_barriers.prepare(/*reading_warps=*/4 * cluster);
  if (threadIdx.x == 32) shared.slab_barriers.prepare(normalises ? group_threads : 4, normalises ? group_threads : 1);
  if (threadIdx.x < most_stages && normalises) shared.fetched[threadIdx.x].expect_arrivals(1);
  if (threadIdx.x < box_width) shared.zeros[threadIdx.x] = bfloat16(0);
  if (threadIdx.x == 64) warm_up(operands);
  publish_barriers();
  // A norm's input was complete before the kernel that makes its table began, so the slabs need not wait for that.
  if (!normalises || threadIdx.x / 32 != 2 * group_threads / 32) on_cuda::await_earlier_kernel();
  if (const int group = warpgroup(); group < 2) {
    grow_registers<normalises ? 208 : 224>();
    multiply<Columns, Kind>(cut, result, shared, group);
  } else if (group == 2) {
    shrink_registers<normalises ? 24 : 32>();
    if (threadIdx.x == 2 * group_threads)
      fetch_slabs(cut, operands, shared, normalises ? shared.fetched : shared.slab_barriers.filled);
    if (threadIdx.x == 2 * group_threads + 32) fetch_filters<Columns, backward>(cut, operands.filters, shared);
  } else if constexpr (normalises) {
    shrink_registers<72>();
    normalise_slabs(cut, prologue, shared);
  }
}

bool is_backward(const Convolution& conv) { return conv.pass == ConvPass::input_gradient; }
int64_t result_channels(const Convolution& conv) { return is_backward(conv) ? conv.channels : conv.filters; }
int64_t summed_channels(const Convolution& conv) { return is_backward(conv) ? conv.filters : conv.channels; }
int64_t pixel_count(const Convolution& conv) { return conv.images * conv.input[0] * conv.input[1]; }

Cut cut_of(Device device, const Convolution& conv, const ConvPrologue& prologue) {
  Cut cut{.height = static_cast<int>(conv.input[0]),
          .width = static_cast<int>(conv.input[1]),
          .reach = static_cast<int>(conv.padding[0]),
          .summed_channels = static_cast<int>(summed_channels(conv)),
          .depth = static_cast<int>(divide_up(summed_channels(conv), box_width)),
          .columns = result_channels(conv) <= box_width ? box_width : 2 * box_width,
          .pixels = static_cast<int>(pixel_count(conv))};
  cut.column_tiles = divide_up(result_channels(conv), cut.columns);
  const int most_blocks = multiprocessors(device) / cluster / cut.column_tiles * cluster;
  if (most_blocks == 0) return cut;
  cut.whole_turns = (cut.pixels - 1) / (most_blocks * tile_pixels);
  const int rest = cut.pixels - cut.whole_turns * most_blocks * tile_pixels;
  // Half of a narrow tile would take as long as all of it.
  cut.last_pixels = cut.columns > box_width && 2 * rest <= most_blocks * tile_pixels ? tile_pixels / 2 : tile_pixels;
  cut.blocks = cut.whole_turns > 0 ? most_blocks : round_up(divide_up(rest, cut.last_pixels), cluster);

  cut.halo = cut.reach * (cut.width + 1);
  cut.taps = 1 + 8 * cut.reach;
  cut.last_tap = 1U << (cut.taps - 1);
  cut.to_next_line = (cut.width - 2) * row_bytes;
  cut.steps = cut.depth * cut.taps;

  constexpr int tallest_box = 256;
  const int slab_rows = tile_pixels + 2 * cut.halo;
  cut.slab_boxes = divide_up(slab_rows, tallest_box);
  cut.slab_box_rows = divide_up(slab_rows, 8 * cut.slab_boxes) * 8;
  cut.slab_bytes = cut.slab_boxes * cut.slab_box_rows * row_bytes;
  cut.residual_offset = prologue.residual != nullptr ? cut.slab_bytes : 0;
  cut.slab_bytes += cut.residual_offset;
  const int room = pool_boxes(cut.columns) * sizeof(Box<64>);
  const int filter_bytes = cut.columns * row_bytes;
  const int beside_all_filters = (room - cut.steps * filter_bytes) / cut.slab_bytes;
  if (cut.steps <= most_stages && beside_all_filters >= (cut.reach == 0 ? 4 : 2)) {
    cut.slab_stages = std::min(beside_all_filters, int{most_stages});
  } else if (cut.reach == 0) {
    cut.slab_stages = room / (cut.slab_bytes + filter_bytes);
  } else {
    cut.slab_stages = std::clamp((room - 6 * filter_bytes) / cut.slab_bytes, 2, 4);
  }
  cut.filter_stages = std::min((room - cut.slab_stages * cut.slab_bytes) / filter_bytes, int{most_stages});
  cut.keeps_filters = cut.steps <= cut.filter_stages;
  return cut;
}

}  // namespace

bool suits_hopper(Device device, const Convolution& conv, const ConvPrologue& prologue) {
  const Convolution::Pair ones{1, 1};
  const int64_t reach = conv.padding[0];
  const bool keeps_size = reach <= 1 && conv.padding[1] == reach && conv.stride == ones && conv.dilation == ones &&
                          conv.window == Convolution::Pair{2 * reach + 1, 2 * reach + 1};
  const bool in_packs = conv.groups == 1 && conv.channels % 8 == 0 && conv.filters % 8 == 0;
  const bool countable =
      pixel_count(conv) < 1 << 30 && reach * conv.input[1] < 1 << 10 && std::max(conv.channels, conv.filters) < 1 << 20;
  if (conv.pass == ConvPass::filter_gradient || conv.dtype != DType::bfloat16 || !keeps_size || !in_packs ||
      !countable || !is_hopper(device))
    return false;
  const Cut cut = cut_of(device, conv, prologue);
  return cut.blocks > 0 && cut.filter_stages >= std::min(cut.steps, 3);
}

int64_t hopper_conv_parts(Device device, const Convolution& conv) { return 2 * cut_of(device, conv, {}).blocks; }

void convolve_on_hopper(Device device, const Convolution& conv, const ConvEpilogue& epilogue,
                        const ConvPrologue& prologue) {
  const Cut cut = cut_of(device, conv, prologue);
  const bool backward = is_backward(conv);
  const ConvResult result{static_cast<bfloat16*>(backward ? conv.x : conv.y), static_cast<int>(result_channels(conv)),
                          epilogue};
  const Job job = backward ? Job::gradient : prologue.norm_input != nullptr ? Job::normalised_output : Job::output;
  const auto slabs_of = [&](const void* pixels) {
    return tensor_map(static_cast<const bfloat16*>(pixels), cut.pixels, cut.summed_channels, cut.slab_box_rows);
  };
  const int blocks = cut.blocks * cut.column_tiles;
  const int64_t filter_count = conv.filters * cut.taps * conv.channels;
  const Operands operands{slabs_of(job == Job::normalised_output ? prologue.norm_input
                                   : backward                    ? conv.y
                                                                 : conv.x),
                          tensor_map(static_cast<bfloat16*>(conv.w), conv.filters, conv.channels, box_width, cut.taps,
                                     {.rows = cut.taps * conv.channels, .matrices = conv.channels}),
                          prologue.residual != nullptr ? slabs_of(prologue.residual) : CUtensorMap{},
                          static_cast<bfloat16*>(conv.w),
                          filter_count,
                          std::min<int64_t>(round_up(divide_up(filter_count, blocks), 8), 1 << 15)};
  const auto run = [&]<int Columns>(std::integral_constant<int, Columns>) {
    const std::array functions{convolve<Columns, Job::output>, convolve<Columns, Job::normalised_output>,
                               convolve<Columns, Job::gradient>};
    ClusterLaunch(device, reinterpret_cast<const void*>(functions[static_cast<int>(job)]), cluster,
                  block_groups(job) * group_threads, sizeof(Shared<Columns>), /*early=*/true)
        .run(dim3(blocks), cut, result, operands, prologue);
  };
  cut.columns == 64 ? run(std::integral_constant<int, 64>{}) : run(std::integral_constant<int, 128>{});
}

}  // namespace tessera::kernel
