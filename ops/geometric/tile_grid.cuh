// How the tensor-core kernels cut a problem.
//
// `mma` gives a thread two adjacent columns of each block of 8, but which row of a tile stands for which column is
// free. Keys are dealt so that a thread has 8 adjacent ones: block b holds its keys 2b and 2b + 1.
#pragma once

#include <tessera/ops/geometric/tiled_kernels.h>
#include <tessera/ops/warp_rows.cuh>

namespace tessera::kernel::tiles {

static_assert(attention_tile == side);

using Matrix = RowsIn<const bfloat16>;
using Run = Pack<Pair, 4>;

constexpr int block_warps = 4;
/// How many of a matrix's columns are taken at a time.
constexpr int slab_width = 64;

/// Which row of a tile a column of a block stands for.
struct KeyOrder {
  __device__ static int row(int block, int column) { return column / 2 * 8 + 2 * block + column % 2; }
};
struct QueryOrder {
  __device__ static int row(int block, int column) { return 8 * block + column; }
};

/// The sizes of a problem, in tiles. Tile 0 starts at the first query, so key tiles may have negative numbers.
struct TileGrid {
  int query_tiles;
  int first_key_tile;
  int end_key_tile;

  __host__ __device__ explicit TileGrid(const Attention<bfloat16>& attention)
      : query_tiles((attention.queries + side - 1) / side),
        first_key_tile(-((attention.offset + side - 1) / side)),
        end_key_tile((attention.keys - attention.offset + side - 1) / side) {}

  __device__ bool has_keys(int tile) const { return first_key_tile <= tile && tile < end_key_tile; }
  /// Whether so many steps out only tiles near the ends have much left to do. Until then the middle ones have two
  /// sides.
  __device__ bool is_far(int step) const { return 2 * step >= query_tiles; }
};

/// The 16 queries that a warp scans from. They may lie past the end.
struct HalfTile {
  int64_t head;
  int tile;
  int lower;  ///< 1 for the lower half.

  __device__ int first_query() const { return tile * side + lower * warp_rows; }
  /// This thread's two.
  __device__ int query(int half) const { return first_query() + own_row() + 8 * half; }
};

/// A block's share of a head. The shares take unequally long, so the longest begin first and the card's last moments
/// are not spent waiting for a few. That order goes across `most_heads` at a time.
struct HeadShare {
  int64_t head;
  int place;  ///< Among `places`, along the sequence.

  __device__ HeadShare(unsigned block, unsigned places, int64_t heads, unsigned most_heads, bool ends_first) {
    const unsigned first_head = block / (most_heads * places) * most_heads;
    const unsigned together = min(most_heads, static_cast<unsigned>(heads) - first_head);
    const unsigned rank = (block - first_head * places) / together;
    const unsigned inward = ends_first ? rank : places - 1 - rank;
    head = first_head + (block - first_head * places) % together;
    place = inward % 2 == 1 ? inward / 2 : places - 1 - inward / 2;
  }
};

enum class Operand { keys, values };

__device__ inline Matrix matrix_of(const Heads<bfloat16>& heads, int64_t head, int rows, int columns) {
  return {heads.at(head), heads.row_stride, rows, columns};
}

__device__ inline Matrix matrix_of(const Attention<bfloat16>& attention, Operand operand, int64_t head) {
  return operand == Operand::keys ? matrix_of(attention.k, head, attention.keys, attention.depth)
                                  : matrix_of(attention.v, head, attention.keys, attention.value_depth);
}

/// This thread's first run of the tile at `distance` from a query tile, which is counted over all heads. A tile is two
/// halves of two steps each, in the threads' order.
__device__ inline Run* band_tile(bfloat16* band, const TiledWave& wave, int64_t query_tile, int distance) {
  const int64_t slot = (query_tile * wave.steps + abs(distance) - wave.first) * 2 + (distance < 0 ? 1 : 0);
  return reinterpret_cast<Run*>(band + slot * side * side) + threadIdx.x % 32;
}

/// Adds a wave's share, times `scale`, to one head's part of a gradient. The last share `rounds` the sums.
class GradientWriter {
 public:
  __device__ GradientWriter(const TiledWave& wave, const TiledWave::Gradient& gradient, int64_t head, int rows,
                            int columns, float scale, bool rounds)
      : rounded_{gradient.rounded.at(head), gradient.rounded.row_stride, rows, columns},
        sums_(gradient.sums + head * rows * columns),
        scale_(scale),
        adds_(wave.first > 0),
        rounds_(rounds) {}

  /// A thread's 8 adjacent values.
  struct Share {
    int row;
    int column;
    Pack<float, 8> run;
  };

  /// All loads come first, since none could pass a store.
  template <int Count>
  __device__ void write(const Share (&shares)[Count]) const {
    Pack<Run, 2> earlier[Count];
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i) {
      const Share& share = shares[i / 2];
      earlier[i / 2][i % 2] = load_if(adds_ && rounded_.has(share.row, share.column), sums_of(share) + i % 2 * 4);
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (!rounded_.has(shares[i].row, shares[i].column)) continue;
      auto run = same_bits<Pack<float, 8>>(earlier[i]);
#pragma unroll
      for (int j = 0; j < 8; ++j) run[j] = fmaf(shares[i].run[j], scale_, run[j]);
      rounds_ ? save_rounded(rounded_.at(shares[i].row, shares[i].column), run) : save(sums_of(shares[i]), run);
    }
  }

 private:
  __device__ float* sums_of(const Share& share) const {
    return sums_ + int64_t{share.row} * rounded_.columns + share.column;
  }

  RowsIn<bfloat16> rounded_;
  float* sums_;
  float scale_;
  bool adds_;
  bool rounds_;
};

}  // namespace tessera::kernel::tiles
