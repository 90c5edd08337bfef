// The gradient of 3 × 3 filters, as a GEMM that sums over all pixels.
//
// An instruction sums over a cell of 16 rows, in two octets, and here an octet is the same pixel of 8 images. A
// neighbour is then whole octets away, and the padding is octets of zeros that TMA makes, so nothing is masked and no
// operand passes through registers. Three adjacent pixels of the input are one operand of 192 columns, which gives a
// line of taps at once. A cell is two pixels of 8 images, or one of 16 where that leaves less of it empty.
//
// A block takes 64 filters by 64 channels, with a warpgroup for each line of taps, and walks down strips of the images.
// It leaves a quarter of the registers free, for batch norm's passes over memory to run beside it.
#include <algorithm>
#include <bit>

#include <tessera/core/allocator.h>
#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/conv/hopper_kernels.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/hopper/product.cuh>
#include <tessera/ops/hopper/warpgroup.cuh>

namespace tessera::kernel {
namespace {

using namespace hopper;

constexpr int window = 3;
constexpr int pool_octets = 176;
constexpr int most_stages = 8;
constexpr int threads = window * group_threads;

using Octet = Box<8>;
using Sums = Product<window * box_width>;
constexpr int sum_blocks = window * box_width / 8;
/// A block's sums, as its threads hold them.
using PartialSums = float4[sum_blocks][threads];

/// How the work is cut. A line is one of the output's, within a strip of a cell's images. A stage holds such a line of
/// the output's gradient, and then the `stride` lines of the input that begin at its centre.
struct Strips {
  int height;  ///< Of the output, like the width.
  int width;
  int stride;
  int cell_images;
  int pixel_octets;
  int strip_width;
  int strip_octets;
  int strips;  ///< Across an image.
  int lines;
  int input_width;  ///< Of a strip.
  int stage_octets;
  int stages;
  int channel_tiles;
  int tiles;
  int parts;    ///< Each takes its share of the lines.
  int cluster;  ///< The parts that add up their sums before they store them: 1 or 2.
};

struct Stages {
  using Lines = Ring<char, most_stages>;  // which only counts: a stage's size is not a constant

  Octet pool[pool_octets];
  Lines::Barriers barriers;

  __device__ Lines ring(const Strips& cut) { return {reinterpret_cast<Lines::Slots&>(pool), barriers, 1, cut.stages}; }
};

struct Tile {
  int first_filter;
  int first_channel;

  __device__ Tile(const Strips& cut, int number)
      : first_filter(number / cut.channel_tiles * box_width), first_channel(number % cut.channel_tiles * box_width) {}
};

/// Walks down a strip, then to the next one, and then to the next images.
struct LineStart {
  int y;
  int x;
  int image;

  __device__ LineStart(const Strips& cut, int line)
      : y(line % cut.height),
        x(line / cut.height % cut.strips * cut.strip_width),
        image(line / cut.height / cut.strips * cut.cell_images) {}

  __device__ void advance(const Strips& cut) {
    if (++y < cut.height) return;
    y = 0, x += cut.strip_width;
    if (x >= cut.width) x = 0, image += cut.cell_images;
  }
};

__device__ float4 block_of(const Sums& sums, int block) {
  const auto& [upper, lower] = sums.values[block];
  return {upper.x, upper.y, lower.x, lower.y};
}

__device__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

/// Each block of a cluster of two stores half of their total.
template <int Own>
__device__ void store_with_twin(const Sums& sums, PartialSums& exchanged, PartialSums& to) {
  constexpr int half = sum_blocks / 2;
  auto& twins = *static_cast<PartialSums*>(__cluster_map_shared_rank(&exchanged, 1 - Own));
  meet_cluster();
#pragma unroll
  for (int i = 0; i < half; ++i) twins[i][threadIdx.x] = block_of(sums, (1 - Own) * half + i);
  meet_cluster();
#pragma unroll
  for (int i = 0; i < half; ++i)
    to[Own * half + i][threadIdx.x] = block_of(sums, Own * half + i) + exchanged[i][threadIdx.x];
}

__global__ void __maxnreg__(128)
    sum_over_pixels(const __grid_constant__ Strips cut, const __grid_constant__ CUtensorMap inputs,
                    const __grid_constant__ CUtensorMap gradients, PartialSums* partials) {
  auto& shared = shared_memory<Stages>();
  const Tile tile(cut, blockIdx.y);
  const int begin = int64_t{cut.lines} * blockIdx.x / cut.parts;
  const int end = int64_t{cut.lines} * (blockIdx.x + 1) / cut.parts;
  const int first = begin % cut.height > 0 ? begin - 1 : begin;  // the line above is an operand too
  auto fetched = shared.ring(cut);
  const auto fetch = [&](int line) {
    const LineStart at(cut, line);
    const auto load = [&](char&, Barrier& filled) {
      Octet* const octets = shared.pool + fetched.stage * cut.stage_octets;
      load_pixels(octets, gradients, {tile.first_filter, at.image, at.x, at.y}, filled);
      load_pixels(octets + cut.strip_octets, inputs,
                  {tile.first_channel, at.image, at.x * cut.stride - 1, at.y * cut.stride}, filled);
    };
    if (line < end) fetched.fill(load, cut.stage_octets * sizeof(Octet));
  };
  // The middle group is never idle, so it seldom waits for the others to release a stage.
  const bool fetches = threadIdx.x == group_threads;
  if (fetches) {
    prefetch(gradients), prefetch(inputs);
    shared.barriers.prepare(/*reading_warps=*/threads / 32);
    publish_writes();
    fetch(first);
  }
  __syncthreads();
#pragma unroll 1
  for (int line = first + 1; fetches && line < first + cut.stages; ++line) fetch(line);

  // The top taps meet the input's line above. At stride 1 the bottom ones meet a line that comes with the next stage,
  // so they lag by one.
  const int taps = warpgroup();
  const bool input_above = taps == 0;
  const bool gradient_above = taps == 2 && cut.stride == 1;
  const int input_offset = cut.strip_octets + (taps == 1 ? 0 : (cut.stride - 1) * cut.input_width * cut.pixel_octets);
  const OctetGaps input_gaps{.down = cut.pixel_octets == 1 ? cut.stride : 1, .across = cut.pixel_octets};

  Sums sums{};
  auto ring = shared.ring(cut);
  LineStart at(cut, first);
  int above = 0;
#pragma unroll 1
  for (int line = first; line < end; ++line, at.advance(cut)) {
    const int stage = ring.next();
    const Octet* gradient = shared.pool + (gradient_above ? above : stage) * cut.stage_octets;
    const Octet* input = shared.pool + (input_above ? above : stage) * cut.stage_octets + input_offset;
    const bool idle = line < begin || (at.y == 0 && (input_above || gradient_above));
#pragma unroll 1
    for (int left = idle ? 0 : min(cut.strip_width, cut.width - at.x) * cut.pixel_octets; left > 0;
         left -= 2, gradient += 2, input += 2 * cut.stride)
      sums.start_over_rows(gradient, input, input_gaps);
    sums.finish();
    if (line > first) {
      ring.release(above);
      if (fetches) fetch(line - 1 + cut.stages);
    }
    above = stage;
  }

  PartialSums& to = partials[blockIdx.x / cut.cluster * cut.tiles + blockIdx.y];
  if (cut.cluster == 1) {
#pragma unroll
    for (int block = 0; block < sum_blocks; ++block) to[block][threadIdx.x] = block_of(sums, block);
  } else {
    auto& exchanged = reinterpret_cast<PartialSums&>(shared.pool);
    blockIdx.x % 2 == 0 ? store_with_twin<0>(sums, exchanged, to) : store_with_twin<1>(sums, exchanged, to);
  }
}

struct FilterGradient {
  float* values;
  int filters;
  int channels;
  bool add;
};

/// Adds up the parts in a fixed order. A warp's lanes lie in `rows` that take them in turn. Its blocks are so small
/// that one fits beside the convolution that usually runs next.
__global__ void __maxnreg__(32)
    add_parts(const __grid_constant__ Strips cut, const PartialSums* partials, int rows, FilterGradient to) {
  const int tile = blockIdx.y;
  const int row_lanes = 32 / rows;
  const int own_row = threadIdx.x % 32 / row_lanes;
  const unsigned index = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * row_lanes + threadIdx.x % row_lanes;
  const int block = index / threads;
  const int thread = index % threads;
  float4 total{};
  const int parts = cut.parts / cut.cluster;
#pragma unroll 4
  for (int part = own_row; part < parts; part += rows)
    total = total + __ldcs(&partials[part * cut.tiles + tile][block][thread]);
  for (int away = row_lanes; away < 32; away *= 2) {
    const auto of_other = [&](float value) { return __shfl_xor_sync(~0U, value, away); };
    total = total + float4{of_other(total.x), of_other(total.y), of_other(total.z), of_other(total.w)};
  }
  if (own_row > 0) return;

  const int tap = thread / group_threads * window + block * 8 / box_width;
  const int filter = Tile(cut, tile).first_filter + thread % group_threads / 32 * warp_rows + thread % 32 / 4;
  const int channel = Tile(cut, tile).first_channel + block * 8 % box_width + thread % 4 * 2;
  const auto write = [&](int row, float2 pair) {
    if (row >= to.filters || channel >= to.channels) return;
    auto& values = reinterpret_cast<float2&>(to.values[(int64_t{row} * window * window + tap) * to.channels + channel]);
    values = to.add ? float2{values.x + pair.x, values.y + pair.y} : pair;
  };
  write(filter, {total.x, total.y});
  write(filter + 8, {total.z, total.w});
}

/// The rows that a line of all the images takes in such cells.
int64_t padded_rows(const Convolution& conv, int cell_images) {
  return round_up(conv.images, cell_images) * round_up(conv.output[1], step_width / cell_images);
}

/// Pairs of pixels make wider strips, which have less halo.
int cell_images_for(const Convolution& conv) { return padded_rows(conv, 8) <= padded_rows(conv, 16) ? 8 : 16; }

Strips strips_of(Device device, const Convolution& conv) {
  Strips cut{.height = static_cast<int>(conv.output[0]),
             .width = static_cast<int>(conv.output[1]),
             .stride = static_cast<int>(conv.stride[0]),
             .cell_images = cell_images_for(conv)};
  cut.pixel_octets = cut.cell_images / 8;
  const int cells = divide_up(cut.width * cut.pixel_octets, 2);
  cut.strips = divide_up(cells, cut.stride == 1 ? 7 : 4);  // which leaves room for five stages, or four
  cut.strip_octets = 2 * divide_up(cells, cut.strips);
  cut.strip_width = cut.strip_octets / cut.pixel_octets;
  cut.lines = divide_up(conv.images, cut.cell_images) * cut.strips * cut.height;
  cut.input_width = (cut.strip_width - 1) * cut.stride + window;
  cut.stage_octets = cut.strip_octets + cut.stride * cut.input_width * cut.pixel_octets;
  cut.stages = std::min(pool_octets / cut.stage_octets, int{most_stages});
  cut.channel_tiles = divide_up(conv.channels, box_width);
  cut.tiles = cut.channel_tiles * divide_up(conv.filters, box_width);
  cut.parts = quickest_parts(device, cut.tiles, cut.lines);
  if (cut.parts > 16) cut.parts -= cut.parts % 2;  // pairs gain more than one of so many
  cut.cluster = 2 - cut.parts % 2;
  return cut;
}

}  // namespace

bool filter_gradient_suits_hopper(Device device, const Convolution& conv) {
  const Convolution::Pair ones{1, 1};
  const bool usual = conv.window == Convolution::Pair{window, window} && conv.padding == ones &&
                     conv.dilation == ones && (conv.stride == ones || conv.stride == Convolution::Pair{2, 2});
  const bool in_packs = conv.groups == 1 && conv.channels % 8 == 0 && conv.filters % 8 == 0;
  const bool fills_cells = 4 * conv.images * conv.output[1] >= 3 * padded_rows(conv, cell_images_for(conv));
  const bool countable =
      conv.images * conv.input[0] * conv.input[1] < 1 << 30 && std::max(conv.channels, conv.filters) < 1 << 13;
  return conv.dtype == DType::bfloat16 && usual && in_packs && fills_cells && countable && is_hopper(device);
}

void filter_gradient_on_hopper(Device device, const Convolution& conv, bool add) {
  const Strips cut = strips_of(device, conv);
  const auto map_of = [&](void* values, int channels, Convolution::Pair sides, int width, int height) {
    const PixelAxes sizes{channels, static_cast<int>(conv.images), static_cast<int>(sides[1]),
                          static_cast<int>(sides[0])};
    return pixel_map(static_cast<bfloat16*>(values), sizes, {box_width, cut.cell_images, width, height});
  };
  const FilterGradient to{static_cast<float*>(conv.w), static_cast<int>(conv.filters), static_cast<int>(conv.channels),
                          add};
  const CUtensorMap inputs = map_of(conv.x, to.channels, conv.input, cut.input_width, cut.stride);
  const CUtensorMap gradients = map_of(conv.y, to.filters, conv.output, cut.strip_width, 1);
  const auto memory = allocate(device, int64_t{cut.tiles} * cut.parts / cut.cluster * sizeof(PartialSums));
  auto* const partials = static_cast<PartialSums*>(memory.get());
  ClusterLaunch(device, reinterpret_cast<const void*>(sum_over_pixels), cut.cluster, threads, sizeof(Stages))
      .run(dim3(cut.parts, cut.tiles), cut, inputs, gradients, partials);

  const int rows = std::bit_floor<unsigned>(std::clamp(cut.parts / cut.cluster / 4, 1, 4));
  on_cuda::launch(device, add_parts, dim3(sizeof(PartialSums) / sizeof(float4) * rows / group_threads, cut.tiles),
                  group_threads, cut, partials, rows, to);
}

}  // namespace tessera::kernel
