// The engine for heads of at most one slab: a block's warps go outward in step, and share two windows of keys and two
// of values that slide through shared memory. direct.cuh says what an engine does.
#pragma once

#include <tessera/ops/geometric/tile_grid.cuh>

namespace tessera::kernel::tiles {

/// A tile with its rows in `KeyOrder`, and its runs swizzled so that 8 rows meet in no bank.
struct alignas(128) SharedTile {
  Run runs[side][slab_width / 8];

  /// By the whole block.
  __device__ void fetch(const Matrix& matrix, int first_row) {
#pragma unroll
    for (int first = 0; first < side; first += 4 * block_warps) {
      const int row = first + threadIdx.x / 8;
      const int key = first_row + KeyOrder::row(row / 8, row % 8);
      const int run = threadIdx.x % 8;
      const bool present = matrix.has(key, 8 * run);
      copy_later(&runs[row][run ^ row % 8], present ? matrix.at(key, 8 * run) : matrix.first, present);
    }
  }

  /// As `SharedRows` has them.
  template <bool Transposed>
  __device__ Run operands(int row, int column) const {
    const Line line = line_of<Transposed>();
    return load_blocks<Transposed>(&runs[row + line.row][(column + line.column) / 8 ^ line.row % 8]);
  }
};

/// The tiles `Low` to `High` from a middle that moves by `Direction` at each step, and room for the next.
template <int Direction, int Low, int High>
struct Window {
  SharedTile slots[High - Low + 2];

  __device__ SharedTile& at(const TileGrid& grid, int tile) {
    return slots[unsigned(tile - grid.first_key_tile) % std::size(slots)];
  }

  /// Calls `fetch(tile)` for all of a step's tiles, or for the one that is new.
  __device__ static void each_tile(int first_tile, int step, bool all, const auto& fetch) {
    const int middle = first_tile + Direction * step;
    if (!all) return fetch(middle + (Direction > 0 ? High : Low));
#pragma unroll 1
    for (int tile = middle + Low; tile <= middle + High; ++tile) fetch(tile);
  }
};

template <bool Backward>
class StagedEngine {
 public:
  static constexpr int block_tiles = block_warps / 2;
  static constexpr int resident_blocks = Backward ? 2 : 3;
  static constexpr bool has_whole_rows = true;

  /// To the left, a tile is multiplied one step before it is finished.
  struct Memory {
    Window<1, 0, block_tiles - 1> keys_ahead;
    Window<1, 0, block_tiles - 1> values_ahead;
    Window<-1, -1, block_tiles - !Backward> keys_behind;
    Window<-1, -Backward, block_tiles - Backward> values_behind;
  };

  struct Rows {
    WarpRows<slab_width> held;
    __device__ Rows(const Matrix& matrix, int first_row) : held(WarpRows<slab_width>::load(matrix, first_row)) {}
  };

  struct Sums : WarpSums<slab_width> {
    /// As `Mixtures` has it.
    __device__ void each_run(const auto& visit) const {
#pragma unroll
      for (int i = 0; i < slab_width / 16; ++i) {
        Run firsts;
        Run seconds;
#pragma unroll
        for (int block = 0; block < 4; ++block) {
          const float2 pair = values[i / 2 * 4 + block][i % 2];
          firsts[block] = __float_as_uint(pair.x), seconds[block] = __float_as_uint(pair.y);
        }
        firsts = as_run(firsts), seconds = as_run(seconds);
        Pack<float, 8> run;
#pragma unroll
        for (int j = 0; j < 8; ++j) run[j] = __uint_as_float((j % 2 == 0 ? firsts : seconds)[j / 2]);
        visit(i % 2, i / 2 * 32 + 4 * own_column(), run);
      }
    }
  };

  static unsigned blocks(const Attention<bfloat16>& attention) {
    return attention.heads * divide_up(TileGrid(attention).query_tiles, block_tiles);
  }

  __device__ static HalfTile own_queries(const Attention<bfloat16>& attention) {
    const unsigned of_head = (TileGrid(attention).query_tiles + block_tiles - 1) / block_tiles;
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);  // which tells the compiler that the lanes agree
    return {blockIdx.x / of_head, static_cast<int>(blockIdx.x % of_head) * block_tiles + warp / 2, warp % 2};
  }

  __device__ static bool is_needed(bool busy) { return __syncthreads_or(busy) != 0; }

  __device__ StagedEngine(const Attention<bfloat16>& attention, Memory& memory, const HalfTile& own, int first_step)
      : memory_(memory),
        grid_(attention),
        keys_(matrix_of(attention, Operand::keys, own.head)),
        values_(matrix_of(attention, Operand::values, own.head)),
        offset_(attention.offset),
        first_tile_(own.tile / block_tiles * block_tiles) {
    fetch(first_step, /*all=*/true);
  }

  __device__ bool begin(int step, bool busy) const {
    finish_own_copies();
    if (!is_needed(busy)) return false;
    fetch(step + 1, /*all=*/false);
    return true;
  }

  __device__ WarpSums<side> dots(const Rows& rows, Operand operand, int tile, bool ahead) const {
    WarpSums<side> sums;
    sums.add_dots(rows.held, tile_of(operand, tile, ahead), 0);
    return sums;
  }

  __device__ void mix(Sums& sums, const WarpRows<side>& weights, Operand operand, int tile, bool ahead,
                      int /*first_column*/) const {
    sums.add_mixture(weights, tile_of(operand, tile, ahead), 0);
  }

 private:
  __device__ const SharedTile& tile_of(Operand operand, int tile, bool ahead) const {
    if (operand == Operand::keys) return ahead ? memory_.keys_ahead.at(grid_, tile) : memory_.keys_behind.at(grid_, tile);
    return ahead ? memory_.values_ahead.at(grid_, tile) : memory_.values_behind.at(grid_, tile);
  }

  __device__ void fetch(int step, bool all) const {
    const auto fill = [&](auto& window, const Matrix& matrix) {
      window.each_tile(first_tile_, step, all, [&](int tile) {
        if (grid_.has_keys(tile)) window.at(grid_, tile).fetch(matrix, offset_ + tile * side);
      });
    };
    fill(memory_.keys_ahead, keys_);
    fill(memory_.values_ahead, values_);
    fill(memory_.keys_behind, keys_);
    fill(memory_.values_behind, values_);
  }

  Memory& memory_;
  TileGrid grid_;
  Matrix keys_;
  Matrix values_;
  int offset_;
  int first_tile_;
};

}  // namespace tessera::kernel::tiles
