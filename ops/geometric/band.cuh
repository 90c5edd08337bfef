// How the kernels that sum a wave's band find its tiles.
#pragma once

#include <tessera/ops/geometric/tile_grid.cuh>

namespace tessera::kernel::tiles {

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

  __device__ bool is_written(int turn, int lower) const {
    const int away = distance(turn);
    const int own = query_tile(turn);
    if (turn >= 2 * wave.steps || (away == 0 && turn == 1)) return false;
    if (own < 0 || own >= grid.query_tiles || !grid.has_keys(own + away)) return false;
    const int reach = wave.reach[2 * (head * grid.query_tiles + own) + lower];
    return away > 0 ? away < reach : lower - away <= reach;
  }

  /// A bit for each turn at which that half of the tile was written.
  __device__ uint64_t written(int lower) const {
    const auto from = [&](int turn) { return __ballot_sync(~0U, is_written(turn + threadIdx.x % 32, lower)); };
    return from(0) | uint64_t{from(32)} << 32;
  }
};

}  // namespace tessera::kernel::tiles
