// For a codebook of any size, each pass is two kernels. In the first a warp takes 32 descriptors, and works out their
// weights for every codeword. In the second a block takes 32 columns of one sample, and sums the weighted residuals
// down them. How the work is cut does not depend on the batch, so neither does a sample's result.
//
// Both sums cancel where a descriptor is near its codeword, so whatever multiplies x also multiplies c, rounded alike.
#include <tessera/core/cuda/launch.cuh>
#include <tessera/core/kernel/math.h>
#include <tessera/ops/encoding/fused_kernels.h>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel {
namespace {

using namespace tiles;
static_assert(encoding_tile == side);

constexpr int assigning_warps = 2;
constexpr int summing_warps = 8;

/// A warp's 32 descriptors against a tile of codewords.
template <bool Backward>
struct Comparison {
  Sums distances;
  Sums d_weights;    ///< (x - c) · the result's gradient.
  float2 scales[4];  ///< Of this thread's columns.
  int codes;         ///< Of the tile; the later columns do not count.

  __device__ void make(const Codebook& book, const Strip& x, const bfloat16* d_result, int first_code) {
    const Strip codewords(book.codewords, book.depth, book.codes, book.depth, first_code);
    const Strip gradients(d_result, book.depth, book.codes, book.depth, first_code);
    PerRow own_norms;
    PerRow code_norms;
    PerRow code_dots;
    distances = d_weights = {};
#pragma unroll 2
    for (int column = 0; column < book.depth; column += side) {
      const Tile own = x.load(column);
      const Tile code = codewords.load(column);
      distances.add_product(own, code);
      own_norms.add_dots(own, own);
      code_norms.add_dots(code, code);
      if constexpr (Backward) {
        const Tile gradient = gradients.load(column);
        d_weights.add_product(own, gradient);
        code_dots.add_dots(code, gradient);
      }
    }
    own_norms.join(Add{});
    code_norms.join(Add{});
    if constexpr (Backward) code_dots.join(Add{});

    codes = book.codes - first_code;
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const int code = 8 * column + own_column();
      scales[column] = {code < codes ? book.scale[first_code + code] : 0,
                        code + 1 < codes ? book.scale[first_code + code + 1] : 0};
      const float2 norm = code_norms.as_columns(column);
      const float2 dot = Backward ? code_dots.as_columns(column) : float2{};
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        float2& distance = distances.blocks[row][column];
        distance = {Larger{}(own_norms.of[row] - 2 * distance.x + norm.x, 0.F),
                    Larger{}(own_norms.of[row] - 2 * distance.y + norm.y, 0.F)};
        d_weights.blocks[row][column].x -= dot.x;
        d_weights.blocks[row][column].y -= dot.y;
      }
    }
  }

  __device__ float2 logits(int row, int column) const {
    const int code = 8 * column + own_column();
    const float2 distance = distances.blocks[row][column];
    return {code < codes ? __fmul_rn(scales[column].x, distance.x) : -infinity<float>,
            code + 1 < codes ? __fmul_rn(scales[column].y, distance.y) : -infinity<float>};
  }
};

/// The softmax over the codewords, a tile at a time.
struct Softmax {
  PerRow largest{{-infinity<float>, -infinity<float>, -infinity<float>, -infinity<float>}};
  PerRow total;
  PerRow expected;  ///< Of the weights' gradients.

  __device__ float2 powers(const auto& comparison, int row, int column) const {
    const float2 logits = comparison.logits(row, column);
    return {__expf(logits.x - largest.of[row]), __expf(logits.y - largest.of[row])};
  }

  __device__ void add(const auto& comparison) {
    const PerRow earlier = largest;
    each_block([&](int row, int column) {
      const float2 logits = comparison.logits(row, column);
      largest.of[row] = fmaxf(largest.of[row], fmaxf(logits.x, logits.y));
    });
    largest.join(Larger{});
    each_block([&](int row, int column) {
      const float kept = column == 0 ? __expf(earlier.of[row] - largest.of[row]) : 1;
      const float2 power = powers(comparison, row, column);
      const float2 d_weight = comparison.d_weights.blocks[row][column];
      total.of[row] = total.of[row] * kept + (power.x + power.y);
      expected.of[row] = expected.of[row] * kept + (power.x * d_weight.x + power.y * d_weight.y);
    });
  }
};

/// A warp's 32 descriptors.
struct Descriptors {
  const Codebook& book;
  int64_t index = int64_t{blockIdx.x} * assigning_warps + threadIdx.x / 32;
  int64_t sample = index / book.descriptor_tiles();
  int first = static_cast<int>(index % book.descriptor_tiles()) * side;
  int64_t start = sample * book.length * book.depth;  ///< Of the sample's descriptors.

  /// Calls `visit(code_tile, comparison, weights, expected)` for each tile of codewords. `weights(row, column)` are the
  /// assignments, and `expected` is each row's mean of their gradients under them.
  template <bool Backward>
  __device__ void assign(const bfloat16* d_result, const auto& visit) const {
    const Strip x(book.x + start, book.depth, book.length, book.depth, first);
    const int tiles = book.code_tiles();
    Comparison<Backward> comparison;
    Softmax softmax;
    PerRow inverse;
    // Out through the tiles for the normaliser, and back for the weights: the last tile is compared only once.
#pragma unroll 1
    for (int turn = 0; turn < 2 * tiles - 1; ++turn) {
      const int tile = min(turn, 2 * tiles - 2 - turn);
      comparison.make(book, x, d_result, tile * side);
      if (turn < tiles) softmax.add(comparison);
      if (turn < tiles - 1) continue;
      if (turn == tiles - 1) {
        softmax.total.join(Add{});
        softmax.expected.join(Add{});
#pragma unroll
        for (int row = 0; row < 4; ++row) {
          inverse.of[row] = first + 8 * row + own_row() < book.length ? 1 / softmax.total.of[row] : 0;
          softmax.expected.of[row] *= inverse.of[row];
        }
      }
      const auto weights = [&](int row, int column) {
        const float2 power = softmax.powers(comparison, row, column);
        return float2{power.x * inverse.of[row], power.y * inverse.of[row]};
      };
      visit(tile, comparison, weights, softmax.expected);
    }
  }
};

__global__ void __launch_bounds__(32 * assigning_warps, 7) assign_tiles(const __grid_constant__ AssignTiles pass) {
  const Descriptors own{pass.book};
  if (own.sample >= pass.book.samples) return;
  own.assign<false>(pass.book.codewords, [&](int tile, const auto&, const auto& weights, const PerRow&) {
    Tile rounded;
    each_block([&](int row, int column) {
      const float2 pair = weights(row, column);
      rounded.blocks[row][column] = pair_of(pair.x, pair.y);
    });
    rounded.save(pass.assignments, own.index * pass.book.code_tiles() + tile);
  });
}

__global__ void __launch_bounds__(32 * assigning_warps)
    assign_tiles_gradient(const __grid_constant__ AssignTilesGradient pass) {
  const Codebook& book = pass.book;
  const Descriptors own{book};
  if (own.sample >= book.samples) return;
  const bfloat16* const d_result = pass.d_result + own.sample * book.codes * book.depth;
  const int64_t first_tile = own.index * book.code_tiles();

  PerRow pull_sums;
  own.assign<true>(d_result, [&](int tile, const auto& comparison, const auto& weights, const PerRow& expected) {
    Tile pulls;
    float2 d_scale[4] = {};
    each_block([&](int row, int column) {
      const float2 weight = weights(row, column);
      const float2 d_weight = comparison.d_weights.blocks[row][column];
      const float2 d_logit{weight.x * (d_weight.x - expected.of[row]), weight.y * (d_weight.y - expected.of[row])};
      const float2 scale = comparison.scales[column];
      pulls.blocks[row][column] = pair_of(-2 * scale.x * d_logit.x, -2 * scale.y * d_logit.y);
      d_scale[column].x += d_logit.x * comparison.distances.blocks[row][column].x;
      d_scale[column].y += d_logit.y * comparison.distances.blocks[row][column].y;
    });
    pulls.save(pass.pulls, first_tile + tile);
    pull_sums.add_sums(pulls);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float sum = i % 2 == 0 ? d_scale[i / 2].x : d_scale[i / 2].y;
      for (int distance = 4; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
      const int code = tile * side + i / 2 * 8 + own_column() + i % 2;
      if (own_row() == 0 && code < book.codes) pass.d_scale[own.index * book.codes + code] = sum;
    }
  });
  if (pass.dx == nullptr) return;
  pull_sums.join(Add{});

  // dx = assignments · d_result - the sum of pull * (x - c). The columns go last first, as the cache still has those.
  const Strip x(book.x + own.start, book.depth, book.length, book.depth, own.first);
  for (int column = (book.depth - 1) / Slab::width * Slab::width; column >= 0; column -= Slab::width) {
    const Tile inputs[] = {x.load(column), x.load(column + side)};
    Slab slab{.column = column};
    for (int tile = 0; tile < book.code_tiles(); ++tile) {
      slab.add(Tile::restore(pass.assignments, first_tile + tile),
               Strip(d_result, book.depth, book.codes, book.depth, tile * side));
      slab.add(Tile::restore(pass.pulls, first_tile + tile),
               Strip(book.codewords, book.depth, book.codes, book.depth, tile * side));
    }
    slab.halves[0].subtract(pull_sums, inputs[0]);
    slab.halves[1].subtract(pull_sums, inputs[1]);
    slab.each_run(book.depth, [&](int, int row, int at, const Pack<float, 8>& values) {
      if (own.first + row >= book.length) return;
      save_rounded(pass.dx + own.start + int64_t{own.first + row} * book.depth + at, values);
    });
  }
}

/// `blockIdx.x` counts the tiles of columns within those of codewords within the samples.
__global__ void __launch_bounds__(32 * summing_warps, 2) sum_residuals(const __grid_constant__ SumResiduals pass) {
  const Codebook& book = pass.book;
  const int column_tiles = (book.depth + side - 1) / side;
  const int first_column = blockIdx.x % column_tiles * side;
  const int code_tile = blockIdx.x / column_tiles % book.code_tiles();
  const int64_t sample = blockIdx.x / column_tiles / book.code_tiles();
  const int warp = threadIdx.x / 32;

  Sums sums;
  PerRow masses;
  const auto fetch = [&](int tile, Tile& weights, Tile& x) {
    if (tile >= book.descriptor_tiles()) return;
    weights = Tile::restore(pass.weights, (sample * book.descriptor_tiles() + tile) * book.code_tiles() + code_tile);
    x = Strip(book.x + sample * book.length * book.depth, book.depth, book.length, book.depth, tile * side)
            .load(first_column);
  };
  Tile weights;
  Tile x;
  fetch(warp, weights, x);
  for (int tile = warp; tile < book.descriptor_tiles(); tile += summing_warps) {
    const Tile of_codes = weights.transposed();
    const Tile of_columns = x.transposed();
    fetch(tile + summing_warps, weights, x);
    sums.add_product(of_codes, of_columns);
    masses.add_sums(of_codes);
  }
  masses.join(Add{});

  // The warps' sums meet in shared memory, where each of the first four finishes one row of blocks.
  __shared__ Pack<float, 8> runs[summing_warps][4][32];
  __shared__ float mass_parts[summing_warps][4][32];
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row = 0; row < 4; ++row) runs[warp][row][lane] = sums.run(row), mass_parts[warp][row][lane] = masses.of[row];
  __syncthreads();
  const int code = code_tile * side + 8 * warp + own_row();
  const int column = first_column + 4 * own_column();
  if (warp >= 4 || code >= book.codes || column >= book.depth) return;
  Pack<float, 8> values{};
  float mass = 0;
  for (int part = 0; part < summing_warps; ++part) {
    const Pack<float, 8> run = runs[part][warp][lane];
    TESSERA_EACH_LANE
    for (int i = 0; i < 8; ++i) values[i] += run[i];
    mass += mass_parts[part][warp][lane];
  }
  const auto subtract = [&](float factor, const bfloat16* from) {
    const Pack<bfloat16, 8> run = load<8>(from);
    TESSERA_EACH_LANE
    for (int i = 0; i < 8; ++i) values[i] -= factor * run[i];
  };
  subtract(mass, book.codewords + int64_t{code} * book.depth + column);
  const int64_t row = sample * book.codes + code;
  if (pass.result != nullptr) {
    if (column == 0) pass.masses[row] = mass;
    return save_rounded(pass.result + row * book.depth + column, values);
  }
  subtract(pass.masses[row], pass.d_result + row * book.depth + column);
  save(pass.d_codewords + row * book.depth + column, values);
}

unsigned assigning_blocks(const Codebook& book) {
  return divide_up(book.samples * book.descriptor_tiles(), assigning_warps);
}

}  // namespace

void launch_on_cuda(Device device, const AssignTiles& pass) {
  on_cuda::launch(device, assign_tiles, assigning_blocks(pass.book), 32 * assigning_warps, pass);
}

void launch_on_cuda(Device device, const AssignTilesGradient& pass) {
  on_cuda::launch(device, assign_tiles_gradient, assigning_blocks(pass.book), 32 * assigning_warps, pass);
}

void launch_on_cuda(Device device, const SumResiduals& pass) {
  const Codebook& book = pass.book;
  on_cuda::launch(device, sum_residuals, book.samples * book.code_tiles() * divide_up(book.depth, side),
                  32 * summing_warps, pass);
}

}  // namespace tessera::kernel
