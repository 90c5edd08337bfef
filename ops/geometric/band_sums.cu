// Gives each tile of a gradient to a warp, which sums over a wave's band in a fixed order.
#include <tessera/ops/geometric/band.cuh>
#include <tessera/ops/geometric/direct.cuh>

namespace tessera::kernel {
namespace {

using namespace tiles;

/// The blocks take dv, dk and dq in turn, so that the last two meet in the cache. A head's last wave rounds its sums.
__global__ void __launch_bounds__(32 * block_warps, 3)
    sum_tiles(const __grid_constant__ TiledWave wave, int gradients) {
  const Attention<bfloat16>& attention = wave.attention;
  const TileGrid grid(attention);
  const int which = 2 - blockIdx.x % gradients;
  const bool of_queries = which == 0;
  const bool of_values = which == 2;
  const int depth = of_values ? attention.value_depth : attention.depth;
  const int tiles = of_queries ? grid.query_tiles : grid.end_key_tile - grid.first_key_tile;
  const unsigned index = blockIdx.x / gradients * block_warps + threadIdx.x / 32;
  const int64_t head = attention.first_head + index / tiles;
  const int tile = static_cast<int>(index % tiles) + (of_queries ? 0 : grid.first_key_tile);
  const int first_column = static_cast<int>(blockIdx.y) * slab_width;
  if (index / tiles >= attention.heads || first_column >= depth) return;
  if (wave.is_past(head)) return;
  const bool rounds = wave.is_last_for(head);

  const BandWalk walk{wave, grid, head, tile, of_queries};
  const uint64_t written[] = {walk.written(0), walk.written(1)};
  uint64_t turns = written[0] | written[1];
  if (turns == 0 && wave.first > 0 && !rounds) return;
  const auto next_turn = [&] { return __ffsll(static_cast<long long>(turns)) - 1; };
  const auto tile_at = [&](int turn) {
    return band_tile(of_values ? wave.weights : wave.d_logits, wave, head * grid.query_tiles + walk.query_tile(turn),
                     walk.distance(turn));
  };
  const auto load_next = [&] {
    const int turn = max(next_turn(), 0);
    const Run* const from = tile_at(turn);
    BandTile loaded;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      loaded.halves[i / 2].steps[i % 2] = load_if<Reading::once>((turns & written[i / 2]) >> turn & 1, from + 32 * i);
    constexpr int foresight = 4;
    if (turns >> turn >> foresight & 1) on_cuda::prefetch_line(tile_at(turn + foresight) + 3 * (threadIdx.x % 32));
    return loaded;
  };
  const Matrix matrix = of_queries
                            ? matrix_of(attention.k, head, attention.keys, depth)
                            : matrix_of(of_values ? wave.d_results : attention.q, head, attention.queries, depth);
  Mixtures<2> mixtures;
  for (BandTile next = load_next(); turns != 0;) {
    const int turn = next_turn();
    const auto terms = of_queries ? mixtures.load<KeyOrder>(
                                        matrix, {attention.offset + (tile + walk.distance(turn)) * side, first_column})
                                  : mixtures.load<QueryOrder>(matrix, {walk.query_tile(turn) * side, first_column});
    const BandTile factors = of_queries ? next : next.transposed();
    turns &= turns - 1;
    next = load_next();  // after the terms, which would otherwise wait for it
    mixtures.add(factors.halves, terms);
  }

  const GradientWriter gradient(wave, wave.gradients[which], head, of_queries ? attention.queries : attention.keys,
                                depth, of_values ? 1 : attention.scale, rounds);
  mixtures.each_run([&](int block, int column, const Pack<float, 8>& run) {
    const int row = of_queries ? QueryOrder::row(block, own_row()) : attention.offset + KeyOrder::row(block, own_row());
    gradient.write({{tile * side + row, first_column + column, run}});
  });
}

}  // namespace

void sum_bands(Device device, const TiledWave& wave, bool of_queries) {
  const Attention<bfloat16>& attention = wave.attention;
  const TileGrid grid(attention);
  const int key_tiles = grid.end_key_tile - grid.first_key_tile;
  if (!of_queries && key_tiles >= block_warps) return sum_bands_in_stages(device, wave);
  const int gradients = of_queries ? 3 : 2;
  const dim3 blocks(gradients * divide_up(attention.heads * key_tiles, block_warps),
                    divide_up(std::max(attention.depth, attention.value_depth), slab_width));
  on_cuda::launch(device, sum_tiles, blocks, 32 * block_warps, wave, gradients);
}

}  // namespace tessera::kernel
