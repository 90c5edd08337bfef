// Forward, one warp takes a tile of queries outward until its weights are spent, and stores nothing but the result.
//
// Backward, the gradients of k and v are sums over query tiles, which without atomics must have one owner each. So the
// pass goes in waves: one kernel repeats the scan for a few steps and leaves their tiles in a band, and a second gives
// each tile of dq, dk and dv to a warp that sums over the band in a fixed order.
#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/geometric/scan.cuh>
#include <tessera/ops/geometric/tiled_kernels.h>

namespace tessera::kernel {
namespace {

using namespace tiles;
static_assert(attention_tile == side);

/// `blockIdx.y` chooses a slab of the values' columns. Where there is only one tile of keys, one warp takes them all.
__global__ void __launch_bounds__(32, 12) attend(const __grid_constant__ TiledForward pass) {
  __shared__ alignas(16) Scan<float>::Ring ring;
  const Attention<bfloat16>& attention = pass.attention;
  const Scan<float> scan(attention, ring, blockIdx.x);
  Slab slab{.column = static_cast<int>(blockIdx.y) * Slab::width};
  float unmatched = scan.has_query ? 1 : 0;
  float total = 0;

  const auto mix = [&](int distance) {
    Tile weights;
    each_block([&](int row, int column) {
      const Pack<float, 2> cells = scan.pair_at(distance, row, column);
      weights.blocks[row][column] = pair_of(cells[0], cells[1]);
    });
    slab.add(weights, scan.keys_of(attention.v, attention.value_depth, distance));
  };

  int step = 0;
  for (bool spent = false; !spent && step < scan.steps(); ++step) {
    spent = __all_sync(~0U, unmatched == 0);
    if (spent) {
      scan.close(step);
    } else {
      scan.prepare(step, step == 0, [&](int distance) {
        scan.fetch_logits(distance, [](int, int, float2 logits, auto& cells) { cells = {{logits.x, logits.y}}; });
      });
      scan.take(step, unmatched, [&](float, float, float weight, bool) {
        total += weight;
        return weight;
      });
    }
    scan.each_tile(step, mix);
    __syncwarp();
  }

  const int64_t first_row = scan.head * attention.queries + scan.tile * side;
  if (blockIdx.y == 0 && scan.has_query) pass.totals[first_row + threadIdx.x] = total;
  if (blockIdx.y == 0 && threadIdx.x == 0) pass.reach[blockIdx.x] = step;
  const float own_inverse = Normalizer<float>(total, attention.normalize).inverse;
  float inverses[4];
#pragma unroll
  for (int row = 0; row < 4; ++row) inverses[row] = __shfl_sync(~0U, own_inverse, 8 * row + own_row());
  bfloat16* const out = pass.rounded.at(scan.head, scan.tile * side);
  const auto write = [&](int block_row, int row, int column, Pack<float, 8> values) {
    if (scan.tile * side + row >= attention.queries) return;
#pragma unroll
    for (float& value : values.lanes) value *= inverses[block_row];
    save_rounded(out + row * pass.rounded.row_stride + column, values);
    if (pass.results != nullptr) save(pass.results + (first_row + row) * attention.value_depth + column, values);
  };
  for (;; mix(0)) {
    slab.each_run(attention.value_depth, write);
    slab = {.column = slab.column + static_cast<int>(gridDim.y) * Slab::width};
    if (slab.column >= attention.value_depth) return;
  }
}

/// Where a band keeps the tile at `distance` from a query tile, which is counted over all heads.
__device__ int64_t band_slot(const TiledWave& wave, int64_t query_tile, int distance) {
  return (query_tile * wave.steps + abs(distance) - wave.first) * 2 + (distance < 0 ? 1 : 0);
}

/// A cell holds a logit and its weight's gradient, and after the scan the weight and the gradient of q · k.
__global__ void __launch_bounds__(32) fill_bands(const __grid_constant__ TiledWave wave) {
  __shared__ alignas(16) Scan<float2>::Ring ring;
  const int reach = wave.reach[blockIdx.x];
  if (reach <= wave.first) return;
  const Attention<bfloat16>& attention = wave.attention;
  const Scan<float2> scan(attention, ring, blockIdx.x);
  Carry<float>* const kept = wave.carries + scan.head * attention.queries + scan.query;
  Carry<float> carry = scan.has_query ? *kept : Carry<float>{};

  // The step before the wave has begun its first tiles, so it is taken again.
  const int begin = max(wave.first - 1, 0);
  const int end = min(wave.first + wave.steps, reach);
  for (int step = begin; step < end; ++step) {
    if (step + 1 == end && end < reach && scan.has_query) *kept = carry;
    if (__all_sync(~0U, carry.unmatched == 0)) {
      scan.close(step);
    } else {
      scan.prepare(step, step == begin, [&](int distance) {
        const Sums d_weights = scan.products(wave.d_results, attention.v, attention.value_depth, distance);
        scan.fetch_logits(distance, [&](int row, int column, float2 logits, Pack<float2, 2>& cells) {
          const float2 d_weight = d_weights.blocks[row][column];
          cells = {{{logits.x, d_weight.x}, {logits.y, d_weight.y}}};
        });
      });
      scan.take(step, carry.unmatched, [&](float2 cell, float hit, float weight, bool in_front) {
        const float d_logit = carry.step(hit, weight, cell.y);
        (in_front ? carry.d_front : carry.d_back) += d_logit;
        return float2{weight, d_logit * attention.scale};
      });
    }
    if (step < wave.first) continue;
    scan.each_tile(step, [&](int distance) {
      Tile weights;
      Tile d_products;
      each_block([&](int row, int column) {
        const Pack<float2, 2> cells = scan.pair_at(distance, row, column);
        weights.blocks[row][column] = pair_of(cells[0].x, cells[1].x);
        d_products.blocks[row][column] = pair_of(cells[0].y, cells[1].y);
      });
      weights.save(wave.weights, band_slot(wave, blockIdx.x, distance));
      d_products.save(wave.d_products, band_slot(wave, blockIdx.x, distance));
    });
    __syncwarp();
  }
  if (end == reach && scan.has_query) *kept = carry;
}

constexpr int summing_warps = 4;

/// `blockIdx.z` chooses dq, dk or dv. A head's last wave rounds its sums.
__global__ void __launch_bounds__(32 * summing_warps, 3) sum_bands(const __grid_constant__ TiledWave wave) {
  const Attention<bfloat16>& attention = wave.attention;
  const TileGrid grid(attention);
  const bool of_queries = blockIdx.z == 0;
  const bool of_values = blockIdx.z == 2;
  const int depth = of_values ? attention.value_depth : attention.depth;
  const int tiles = of_queries ? grid.query_tiles : grid.end_key_tile - grid.first_key_tile;
  const int64_t index = int64_t{blockIdx.x} * summing_warps + threadIdx.x / 32;
  const int64_t head = index / tiles;
  const int tile = static_cast<int>(index % tiles) + (of_queries ? 0 : grid.first_key_tile);
  Slab slab{.column = static_cast<int>(blockIdx.y) * Slab::width};
  if (head >= attention.heads || slab.column >= depth) return;
  const int head_reach = wave.head_reach != nullptr ? wave.head_reach[head] : wave.steps;
  if (head_reach <= wave.first) return;

  // Each lane looks at one of the wave's tiles, and the warp then visits those that were written.
  const auto distance_at = [&](int turn) { return (turn % 2 == 0 ? 1 : -1) * (wave.first + turn / 2); };
  const auto query_tile_at = [&](int distance) { return of_queries ? tile : tile - distance; };
  const int own_turn = threadIdx.x % 32;
  const int own_distance = distance_at(own_turn);
  const int own_tile = query_tile_at(own_distance);
  const bool written = own_turn < 2 * wave.steps && (own_distance != 0 || own_turn == 0) && 0 <= own_tile &&
                       own_tile < grid.query_tiles && grid.has_keys(own_tile + own_distance) &&
                       abs(own_distance) < wave.reach[head * grid.query_tiles + own_tile];
  const Heads<bfloat16>& terms = of_queries ? attention.k : of_values ? wave.d_results : attention.q;
  const bfloat16* const matrix = terms.at(head);
  for (unsigned turns = __ballot_sync(~0U, written); turns != 0; turns &= turns - 1) {
    const int distance = distance_at(__ffs(static_cast<int>(turns)) - 1);
    const int query_tile = query_tile_at(distance);
    const Tile factors = Tile::restore(of_values ? wave.weights : wave.d_products,
                                       band_slot(wave, head * grid.query_tiles + query_tile, distance));
    const Strip strip(matrix, terms.row_stride, of_queries ? attention.keys : attention.queries, depth,
                      of_queries ? attention.offset + (tile + distance) * side : query_tile * side);
    slab.add(factors, strip, /*transpose=*/!of_queries);
  }

  const TiledWave::Gradient& gradient = wave.gradients[blockIdx.z];
  const int length = of_queries ? attention.queries : attention.keys;
  bfloat16* const out = gradient.rounded.at(head);
  slab.each_run(depth, [&](int, int row_in_tile, int column, Pack<float, 8> values) {
    const int row = (of_queries ? 0 : attention.offset) + tile * side + row_in_tile;
    if (row < 0 || row >= length) return;
    const int64_t at = (head * length + row) * depth + column;
    if (wave.first > 0) {
      const Pack<float, 8> earlier = load<8>(gradient.sums + at);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] += earlier[i];
    }
    if (head_reach > wave.first + wave.steps) return save(gradient.sums + at, values);
    save_rounded(out + row * gradient.rounded.row_stride + column, values);
  });
}

}  // namespace

void launch_on_cuda(Device device, const TiledForward& pass) {
  const Attention<bfloat16>& attention = pass.attention;
  const TileGrid grid(attention);
  const bool one_tile = grid.end_key_tile - grid.first_key_tile == 1;
  const dim3 blocks(attention.heads * grid.query_tiles, one_tile ? 1 : divide_up(attention.value_depth, Slab::width));
  on_cuda::launch(device, attend, blocks, 32, pass);
}

void launch_on_cuda(Device device, const TiledWave& wave) {
  const Attention<bfloat16>& attention = wave.attention;
  const TileGrid grid(attention);
  on_cuda::launch(device, fill_bands, attention.heads * grid.query_tiles, 32, wave);
  const dim3 blocks(divide_up(attention.heads * (grid.end_key_tile - grid.first_key_tile), summing_warps),
                    divide_up(std::max(attention.depth, attention.value_depth), Slab::width), 3);
  on_cuda::launch(device, sum_bands, blocks, 32 * summing_warps, wave);
}

}  // namespace tessera::kernel
