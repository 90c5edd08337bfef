// Forward, one warp takes 16 queries outward until their weights are spent, and stores nothing but the result.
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

constexpr int block_warps = 4;

__device__ int64_t warp_index(int64_t block = blockIdx.x) { return block * block_warps + threadIdx.x / 32; }

/// `blockIdx.y` chooses a slab of the values' columns. Where there is only one tile of keys, one warp takes them all.
__global__ void __launch_bounds__(32 * block_warps, 3) attend(const __grid_constant__ TiledForward pass) {
  __shared__ alignas(16) Scan<1>::Ring rings[block_warps];
  const Attention<bfloat16>& attention = pass.attention;
  if (warp_index() >= 2 * attention.heads * TileGrid(attention).query_tiles) return;
  const Scan<1> scan(attention, rings[threadIdx.x / 32], warp_index());
  const Matrix values = matrix_of(attention.v, scan.head, attention.keys, attention.value_depth);
  int first_column = static_cast<int>(blockIdx.y) * slab_width;
  Mixtures<1> mixtures;
  const auto mix = [&](int distance, const Scan<1>::Results& weights) {
    mixtures.add<KeyOrder>(weights, values, {scan.first_key(distance), first_column});
  };
  // Of the weights as the tensor cores see them, so that the backward pass's sums agree with the result.
  float2 totals[2] = {};
  const auto mix_and_total = [&](int distance, const Scan<1>::Results& weights) {
    mix(distance, weights);
    multiply_blocks(totals[0], totals[1], weights[0].steps[0], pair_of(1, 1), pair_of(1, 1));
    multiply_blocks(totals[0], totals[1], weights[0].steps[1], pair_of(1, 1), pair_of(1, 1));
  };

  float unmatched[] = {scan.has_query(0) ? 1.F : 0.F, scan.has_query(1) ? 1.F : 0.F};
  const auto weigh = [&](int half, auto& turns) {
    float left;
    turns[0] = turns[0].weigh(unmatched[half], left);
  };
  int step = 0;
  for (; step < scan.steps() && __any_sync(~0U, unmatched[0] != 0 || unmatched[1] != 0); ++step)
    scan.take(step, step == 0, nullptr, weigh, mix_and_total);
  if (blockIdx.y == 0 && threadIdx.x % 32 == 0) pass.reach[warp_index()] = step;
  if (step == 0) return;
  scan.close(step, mix_and_total);

  const auto write = [&](int half, int column, Pack<float, 8> run) {
    const int64_t row = scan.head * attention.queries + scan.query(half);
    column += first_column;
    if (!scan.has_query(half) || column >= attention.value_depth) return;
    if (column == 0) pass.totals[row] = totals[half].x;
    const float inverse = Normalizer<float>(totals[half].x, attention.normalize).inverse;
#pragma unroll
    for (float& value : run.lanes) value *= inverse;
    save_rounded(pass.rounded.at(scan.head, scan.query(half)) + column, run);
    if (pass.results != nullptr) save(pass.results + row * attention.value_depth + column, run);
  };
  for (;; scan.hand_over(0, mix)) {
    mixtures.each_run(write);
    mixtures = {};
    first_column += static_cast<int>(gridDim.y) * slab_width;
    if (first_column >= attention.value_depth) return;
  }
}

/// This thread's first run of the tile at `distance` from a query tile, which is counted over all heads. A tile is two
/// halves of two steps each, in the threads' order.
__device__ Run* band_tile(bfloat16* band, const TiledWave& wave, int64_t query_tile, int distance) {
  const int64_t slot = (query_tile * wave.steps + abs(distance) - wave.first) * 2 + (distance < 0 ? 1 : 0);
  return reinterpret_cast<Run*>(band + slot * side * side) + threadIdx.x % 32;
}

/// From a row's logits and its weights' gradients to its weights and its logits' gradients. `Carry` has the reasoning.
/// Its first two fields hold this thread's share.
template <class Row>
__device__ void differentiate(Carry<float>& carry, Row (&turns)[2]) {
  Row hits = turns[0];
  float left;
  turns[0] = hits.weigh(carry.unmatched, left);
  float own = 0;
#pragma unroll
  for (int turn = 0; turn < Row::count; ++turn) {
    turns[0].of[turn] = rounded(turns[0].of[turn]) * carry.inverse;
    own += turns[1].of[turn] = turns[0].of[turn] * (turns[1].of[turn] - carry.shift);
  }
  const RowScan terms(own, 0, Add{});
  const bool faded = left < std::numeric_limits<float>::epsilon();
  float later = faded ? 0 : carry.remaining - terms.earlier - own;
  carry.remaining -= terms.all;
#pragma unroll
  for (int turn = Row::count - 1; turn >= 0; --turn) {
    later += turns[1].of[turn];
    (Row::in_front(turn) ? carry.d_front : carry.d_back) += turns[1].of[turn] -= hits.of[turn] * later;
  }
}

__global__ void __launch_bounds__(32 * block_warps, 3) fill_bands(const __grid_constant__ TiledWave wave) {
  __shared__ alignas(16) Scan<2>::Ring rings[block_warps];
  const Attention<bfloat16>& attention = wave.attention;
  if (warp_index() >= 2 * attention.heads * TileGrid(attention).query_tiles) return;
  const int reach = wave.reach[warp_index()];
  if (reach - warp_index() % 2 < wave.first) return;
  const Scan<2> scan(attention, rings[threadIdx.x / 32], warp_index());
  const OwnRows d_results(matrix_of(wave.d_results, scan.head, attention.queries, attention.value_depth),
                          scan.first_query);
  const Matrix values = matrix_of(attention.v, scan.head, attention.keys, attention.value_depth);

  Carry<float>* const kept = wave.carries + scan.head * attention.queries;
  Carry<float> carries[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    carries[half] = scan.has_query(half) ? kept[scan.query(half)] : Carry<float>{};
    if (own_column() != 0) carries[half].d_back = carries[half].d_front = 0;
  }
  const auto keep = [&] {
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Carry<float> whole = carries[half];
      whole.d_back = over_row(whole.d_back, Add{});
      whole.d_front = over_row(whole.d_front, Add{});
      if (scan.has_query(half) && own_column() == 0) kept[scan.query(half)] = whole;
    }
  };
  const int end = wave.first + wave.steps;
  const auto store = [&](int distance, const Scan<2>::Results& results) {
    if (abs(distance) < wave.first || abs(distance) >= end) return;
#pragma unroll
    for (int plane = 0; plane < 2; ++plane) {
      Run* const to = band_tile(plane == 0 ? wave.weights : wave.d_logits, wave, warp_index() / 2, distance);
      to[64 * scan.lower] = results[plane].steps[0];
      to[64 * scan.lower + 32] = results[plane].steps[1];
    }
  };

  // A wave's last step begins the next one's first tile, so that one takes it again.
  const int begin = wave.first > 0 ? wave.first - 1 + scan.lower : 0;
  const int last = end - 1 + scan.lower;
  for (int step = begin; step <= min(last, reach - 1); ++step) {
    if (step == last) keep();
    scan.take(
        step, step == begin, [&](int first_key) { return d_results.dots(values, first_key); },
        [&](int half, auto& turns) { differentiate(carries[half], turns); }, store);
  }
  if (reach > last) {
    if (wave.is_last) keep();
    return;
  }
  scan.close(reach, store);
  keep();
}

/// The halves of a tile, or of its transpose.
struct BandTile {
  WarpRows<side> halves[2];

  __device__ BandTile transposed() const {
    BandTile result;
    each_block([&](int row, int column) {
      result.halves[column / 2].pair(row, column % 2) = tiles::transposed(halves[row / 2].pair(column, row % 2));
    });
    return result;
  }
};

/// The tiles of a wave that one tile of a gradient sums: turns 2i and 2i + 1 lie `wave.first + i` to either side.
struct BandWalk {
  const TiledWave& wave;
  TileGrid grid;
  int64_t head;
  int tile;
  bool of_queries;

  __device__ int distance(int turn) const { return (turn % 2 == 0 ? 1 : -1) * (wave.first + turn / 2); }
  __device__ int query_tile(int turn) const { return of_queries ? tile : tile - distance(turn); }

  /// A bit for each turn at which that half of the tile was written.
  __device__ uint64_t written(int lower) const {
    const auto is_written = [&](int turn) {
      const int away = distance(turn);
      const int own = query_tile(turn);
      if (turn >= 2 * wave.steps || (away == 0 && turn == 1)) return false;
      if (own < 0 || own >= grid.query_tiles || !grid.has_keys(own + away)) return false;
      const int reach = wave.reach[2 * (head * grid.query_tiles + own) + lower];
      return away > 0 ? away < reach : lower - away <= reach;
    };
    const int lane = threadIdx.x % 32;
    return __ballot_sync(~0U, is_written(lane)) | uint64_t{__ballot_sync(~0U, is_written(32 + lane))} << 32;
  }
};

/// The blocks take dq, dk and dv in turn, so that the first two meet in the cache. A head's last wave rounds its sums.
__global__ void __launch_bounds__(32 * block_warps, 3) sum_bands(const __grid_constant__ TiledWave wave) {
  const Attention<bfloat16>& attention = wave.attention;
  const TileGrid grid(attention);
  const int which = blockIdx.x % 3;
  const bool of_queries = which == 0;
  const bool of_values = which == 2;
  const int depth = of_values ? attention.value_depth : attention.depth;
  const int tiles = of_queries ? grid.query_tiles : grid.end_key_tile - grid.first_key_tile;
  const int64_t index = warp_index(blockIdx.x / 3);
  const int64_t head = index / tiles;
  const int tile = static_cast<int>(index % tiles) + (of_queries ? 0 : grid.first_key_tile);
  const int first_column = static_cast<int>(blockIdx.y) * slab_width;
  if (head >= attention.heads || first_column >= depth) return;
  const int head_reach = wave.head_reach != nullptr ? wave.head_reach[head] : 0;
  if (head_reach < wave.first) return;
  const bool rounds = wave.is_last || head_reach < wave.first + wave.steps;

  const BandWalk walk{wave, grid, head, tile, of_queries};
  const uint64_t written[] = {walk.written(0), walk.written(1)};
  uint64_t turns = written[0] | written[1];
  if (turns == 0 && wave.first > 0 && !rounds) return;
  const auto next_turn = [&] { return __ffsll(static_cast<long long>(turns)) - 1; };
  const auto load_next = [&] {
    const int turn = max(next_turn(), 0);
    const Run* const from = band_tile(of_values ? wave.weights : wave.d_logits, wave,
                                      head * grid.query_tiles + walk.query_tile(turn), walk.distance(turn));
    BandTile loaded;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      loaded.halves[i / 2].steps[i % 2] = load_if((turns & written[i / 2]) >> turn & 1, from + 32 * i);
    return loaded;
  };
  const Matrix terms = of_queries ? matrix_of(attention.k, head, attention.keys, depth)
                                  : matrix_of(of_values ? wave.d_results : attention.q, head, attention.queries, depth);
  Mixtures<2> mixtures;
  for (BandTile next = load_next(); turns != 0;) {
    const int turn = next_turn();
    const BandTile factors = of_queries ? next : next.transposed();
    turns &= turns - 1;
    next = load_next();
    if (of_queries) {
      const int first_key = attention.offset + (tile + walk.distance(turn)) * side;
      mixtures.add<KeyOrder>(factors.halves, terms, {first_key, first_column});
    } else {
      mixtures.add<QueryOrder>(factors.halves, terms, {walk.query_tile(turn) * side, first_column});
    }
  }

  const TiledWave::Gradient& gradient = wave.gradients[which];
  const int length = of_queries ? attention.queries : attention.keys;
  bfloat16* const out = gradient.rounded.at(head);
  const float scale = of_values ? 1 : attention.scale;
  mixtures.each_run([&](int block, int column, Pack<float, 8> run) {
    const int row = tile * side + (of_queries ? QueryOrder::row(block, own_row())
                                              : attention.offset + KeyOrder::row(block, own_row()));
    column += first_column;
    if (row < 0 || row >= length || column >= depth) return;
    const int64_t at = (head * length + row) * depth + column;
    const Pack<float, 8> earlier = load_optional<8>(wave.first > 0 ? gradient.sums : nullptr, at);
#pragma unroll
    for (int i = 0; i < 8; ++i) run[i] = fmaf(run[i], scale, earlier[i]);
    rounds ? save_rounded(out + row * gradient.rounded.row_stride + column, run) : save(gradient.sums + at, run);
  });
}

unsigned scanning_blocks(const Attention<bfloat16>& attention) {
  return divide_up(2 * attention.heads * TileGrid(attention).query_tiles, block_warps);
}

}  // namespace

void launch_on_cuda(Device device, const TiledForward& pass) {
  const Attention<bfloat16>& attention = pass.attention;
  const TileGrid grid(attention);
  const bool one_tile = grid.end_key_tile - grid.first_key_tile == 1;
  const dim3 blocks(scanning_blocks(attention), one_tile ? 1 : divide_up(attention.value_depth, slab_width));
  on_cuda::launch(device, attend, blocks, 32 * block_warps, pass);
}

void launch_on_cuda(Device device, const TiledWave& wave) {
  const Attention<bfloat16>& attention = wave.attention;
  const TileGrid grid(attention);
  on_cuda::launch(device, fill_bands, scanning_blocks(attention), 32 * block_warps, wave);
  const dim3 blocks(3 * divide_up(attention.heads * (grid.end_key_tile - grid.first_key_tile), block_warps),
                    divide_up(std::max(attention.depth, attention.value_depth), slab_width));
  on_cuda::launch(device, sum_bands, blocks, 32 * block_warps, wave);
}

}  // namespace tessera::kernel
