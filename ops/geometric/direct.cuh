// Products of a warp's 16 rows with tiles straight from global memory, which serve heads of any size.
#pragma once

#include <tessera/ops/geometric/tile_grid.cuh>

namespace tessera::kernel::tiles {

struct Cell {
  int row;
  int column;
};

/// Of `Height` rows and a slab's columns from `corner`: run i lies at `own + offset(i)`.
template <int Height, int Count>
__device__ void load_runs(Run (&runs)[Count], const Matrix& matrix, Cell corner, Cell own, const auto& offset) {
  const Cell first{corner.row + own.row, corner.column + own.column};
  int64_t stride = matrix.stride;
  asm volatile("" : "+l"(stride));  // or the compiler would keep each run's offset in registers all along
  const bfloat16* const start = matrix.first + first.row * stride + first.column;
  const auto load_all = [&](const auto& is_inside) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Cell at = offset(i);
      runs[i] = load_if(is_inside(at), start + at.row * stride + at.column);
    }
  };
  if (corner.row >= 0 && corner.row + Height <= matrix.rows && corner.column + slab_width <= matrix.columns) {
    load_all([](Cell) { return true; });
  } else {
    load_all([&](Cell at) { return matrix.has(first.row + at.row, first.column + at.column); });
  }
}

/// The warp's own rows. Their first slab stays in registers.
class OwnRows {
 public:
  __device__ OwnRows(const Matrix& matrix, int first_row) : matrix_(matrix), first_row_(first_row) { load(held_, 0); }

  /// Their dot products with a tile of keys.
  __device__ WarpSums<side> dots(const Matrix& keys, int first_key) const {
    WarpSums<side> sums;
    add_dots(sums, held_, keys, {first_key, 0});
#pragma unroll 1
    for (int column = slab_width; column < keys.columns; column += slab_width) {
      Run own[4];
      load(own, column);
      add_dots(sums, own, keys, {first_key, column});
    }
    return sums;
  }

 private:
  __device__ void load(Run (&runs)[4], int column) const {
    load_runs<warp_rows>(runs, matrix_, {first_row_, column}, {own_row(), 4 * own_column()},
                         [](int i) { return Cell{i % 2 * 8, i / 2 * 32}; });
  }

  __device__ static void add_dots(WarpSums<side>& sums, const Run (&own)[4], const Matrix& keys, Cell corner) {
    Run theirs[8];
    load_runs<side>(theirs, keys, corner, {KeyOrder::row(0, own_row()), 4 * own_column()},
                    [](int i) { return Cell{KeyOrder::row(i % 4, 0), i / 4 * 32}; });
#pragma unroll
    for (int step = 0; step < slab_width / 16; ++step) {
      const Run& upper = own[step / 2 * 2];
      const Run& lower = own[step / 2 * 2 + 1];
      const int i = step % 2 * 2;
#pragma unroll
      for (int block = 0; block < 4; ++block) {
        const Run& key = theirs[step / 2 * 4 + block];
        multiply_blocks(sums.values[block][0], sums.values[block][1],
                        {{upper[i], lower[i], upper[i + 1], lower[i + 1]}}, key[i], key[i + 1]);
      }
    }
  }

  Matrix matrix_;
  int first_row_;
  Run held_[4];
};

/// A slab of sums of a tile's rows, for `Parts` times 16 rows of weights. Block c holds the columns c, c + 8, and so
/// on, which leaves a thread 16 adjacent ones.
template <int Parts>
struct Mixtures {
  WarpSums<slab_width> sums[Parts];

  struct Terms {
    Run rows[8];
  };

  template <class Order>
  __device__ static Terms load(const Matrix& matrix, Cell corner) {
    Terms terms;
    load_runs<side>(terms.rows, matrix, corner, {Order::row(0, own_column()), 8 * own_row()},
                    [](int i) { return Cell{Order::row(i / 2, i % 2), 0}; });
    return terms;
  }

  __device__ void add(const WarpRows<side> (&weights)[Parts], const Terms& terms) {
#pragma unroll
    for (int step = 0; step < 2; ++step) {
#pragma unroll
      for (int column = 0; column < 8; ++column) {
        const auto pair = [&](int row) {
          return __byte_perm(terms.rows[row][column / 2], terms.rows[row + 1][column / 2],
                             column % 2 == 0 ? 0x5410 : 0x7632);
        };
        const Pair left = pair(4 * step);
        const Pair right = pair(4 * step + 2);
#pragma unroll
        for (int part = 0; part < Parts; ++part)
          multiply_blocks(sums[part].values[column][0], sums[part].values[column][1], weights[part].steps[step], left,
                          right);
      }
    }
  }

  /// Calls `visit(block, column, values)` for this thread's runs. They lie in the row `own_row()` of a block of 8.
  __device__ void each_run(const auto& visit) const {
#pragma unroll
    for (int block = 0; block < 2 * Parts; ++block) {
      Pack<float, 8> runs[2];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float2 pair = sums[block / 2].values[i][block % 2];
        runs[0][i] = pair.x, runs[1][i] = pair.y;
      }
      visit(block, 8 * own_column(), runs[0]);
      visit(block, 8 * own_column() + 8, runs[1]);
    }
  }
};

/// An engine gives the scanning kernels their products. In this one each warp goes its own way.
class DirectEngine {
 public:
  static constexpr int resident_blocks = 3;
  /// Whether a row of the keys or the values is at most one slab.
  static constexpr bool has_whole_rows = false;
  struct Memory {};
  using Rows = OwnRows;
  using Sums = Mixtures<1>;

  static unsigned blocks(const Attention<bfloat16>& attention) {
    return divide_up(2 * attention.heads * TileGrid(attention).query_tiles, block_warps);
  }

  __device__ static HalfTile own_queries(const Attention<bfloat16>& attention, bool /*ends_first*/) {
    const unsigned tiles = TileGrid(attention).query_tiles;
    const unsigned index = blockIdx.x * (block_warps / 2) + threadIdx.x / 64;
    if (index >= attention.heads * tiles) return {0, static_cast<int>(tiles), 0};
    return {attention.first_head + index / tiles, static_cast<int>(index % tiles),
            static_cast<int>(threadIdx.x / 32 % 2)};
  }

  /// Whether this warp must go on. One that is not `busy` may have to help others.
  __device__ static bool is_needed(bool busy) { return busy; }

  __device__ DirectEngine(const Attention<bfloat16>& attention, Memory&, const HalfTile& own, int /*first_step*/)
      : keys_(matrix_of(attention, Operand::keys, own.head)),
        values_(matrix_of(attention, Operand::values, own.head)),
        offset_(attention.offset) {}

  /// Comes before each step, and returns `is_needed`.
  __device__ static bool begin(bool busy) { return busy; }
  /// Every warp calls it once in each step, with the number of the next.
  __device__ static void prepare(int /*step*/) {}

  /// `ahead` says that the scan has reached the tile on its way to the right.
  __device__ WarpSums<side> dots(const Rows& rows, Operand operand, int tile, bool /*ahead*/) const {
    return rows.dots(operand == Operand::keys ? keys_ : values_, offset_ + tile * side);
  }

  __device__ void mix(Sums& sums, const WarpRows<side>& weights, Operand operand, int tile, bool /*ahead*/,
                      int first_column) const {
    sums.add({weights},
             Sums::load<KeyOrder>(operand == Operand::keys ? keys_ : values_, {offset_ + tile * side, first_column}));
  }

 private:
  Matrix keys_;
  Matrix values_;
  int offset_;
};

}  // namespace tessera::kernel::tiles
