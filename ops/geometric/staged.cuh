// The engine for heads of at most one slab: a block's warps go outward in step, and share two windows of keys and two
// of values that slide through shared memory. direct.cuh says what an engine does.
#pragma once

#include <tessera/ops/geometric/tile_grid.cuh>

namespace tessera::kernel::tiles {

/// A tile in shared memory, with its rows in `KeyOrder`, and its runs swizzled so that 8 rows meet in no bank.
struct SharedTile {
  static constexpr int row_bytes = slab_width * sizeof(bfloat16);
  static constexpr int bytes = side * row_bytes;
  uint32_t start;

  __device__ uint32_t at(unsigned row, unsigned run) const { return start + row * row_bytes + (run ^ row % 8) * 16; }

  /// As `SharedRows` has them.
  template <bool Transposed>
  __device__ Run operands(int row, int column) const {
    const Line line = line_of<Transposed>();
    return load_blocks<Transposed>((at(line.row, line.column / 8) ^ 2 * column) + row * row_bytes);
  }
};

/// A thread's share in fetching the tiles of a matrix, which is one run of two rows.
class TileSource {
 public:
  /// So that a tile's bytes fit a word.
  static constexpr int64_t longest_stride = (1 << 26) - 1;

  /// Tile 0 starts at the row `first`.
  __device__ TileSource(const Matrix& matrix, int first)
      : key_(first + KeyOrder::row(own_line() / 8, own_line() % 8)),
        keys_(8 * own_run() < matrix.columns ? matrix.rows : 0),
        place_(SharedTile{0}.at(own_line(), own_run())),
        tile_bytes_(side * matrix.stride * sizeof(bfloat16)),
        first_(reinterpret_cast<const char*>(matrix.at(key_, 8 * own_run()))) {
    asm("" : "+r"(keys_), "+r"(place_), "+l"(first_));  // or the compiler would work them out again at each step
  }

  __device__ void fetch(SharedTile to, unsigned tile) const {
    const unsigned apart = KeyOrder::row(2, 0);
    const char* const from = first_ + uint64_t{tile} * tile_bytes_;
    copy_later(to.start + place_, from, key_ + tile * side < keys_);
    copy_later(to.start + place_ + SharedTile::bytes / 2, from + tile_bytes_ / (side / apart),
               key_ + tile * side + apart < keys_);
  }

 private:
  static_assert(32 * block_warps == side / 2 * 8);
  __device__ static int own_line() { return threadIdx.x / 8; }
  __device__ static int own_run() { return threadIdx.x % 8; }

  int key_;
  unsigned keys_;
  uint32_t place_;
  uint32_t tile_bytes_;
  const char* first_;
};

/// The tiles `Low` to `High` from a middle that moves by `Direction` at each step, and room for the next.
template <int Direction, int Low, int High>
struct Window {
  static constexpr unsigned slots = High - Low + 2;
  alignas(SharedTile::row_bytes) char memory[slots][SharedTile::bytes];

  __device__ SharedTile at(const TileGrid& grid, int tile) const {
    return {address(memory) + (tile - grid.first_key_tile) % slots * SharedTile::bytes};
  }

  /// Fetches all of a step's tiles, or the one that is new.
  template <bool All>
  __device__ void fetch(const TileGrid& grid, const TileSource& source, int first_tile, int step) {
#pragma unroll
    for (int i = All || Direction < 0 ? Low : High; i <= (All || Direction > 0 ? High : Low); ++i) {
      const int tile = first_tile + Direction * step + i;
      if (grid.has_keys(tile)) source.fetch(at(grid, tile), tile - grid.first_key_tile);
    }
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

    /// This thread's two rows are those of the gradient.
    __device__ void write(const GradientWriter& gradient, int upper_row, int lower_row) const {
      GradientWriter::Share shares[slab_width / 16];
      int count = 0;
      each_run([&](int half, int column, const Pack<float, 8>& run) {
        shares[count++] = {half == 0 ? upper_row : lower_row, column, run};
      });
      gradient.write(shares);
    }
  };

  static unsigned blocks(const Attention<bfloat16>& attention) {
    return attention.heads * divide_up(TileGrid(attention).query_tiles, block_tiles);
  }

  __device__ static HalfTile own_queries(const Attention<bfloat16>& attention, bool ends_first) {
    const unsigned of_head = (TileGrid(attention).query_tiles + block_tiles - 1) / block_tiles;
    constexpr unsigned few_fillings = 1024;  // of the card
    const HeadShare share(blockIdx.x, of_head, attention.heads, max(few_fillings / of_head, 1U), ends_first);
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);  // which tells the compiler that the lanes agree
    return {attention.first_head + share.head, share.place * block_tiles + warp / 2, warp % 2};
  }

  __device__ static bool is_needed(bool busy) { return __syncthreads_or(busy) != 0; }

  __device__ StagedEngine(const Attention<bfloat16>& attention, Memory& memory, const HalfTile& own, int first_step)
      : memory_(memory),
        grid_(attention),
        keys_(matrix_of(attention, Operand::keys, own.head), attention.offset + grid_.first_key_tile * side),
        values_(matrix_of(attention, Operand::values, own.head), attention.offset + grid_.first_key_tile * side),
        first_tile_(own.tile / block_tiles * block_tiles) {
    fetch</*All=*/true>(first_step);
  }

  __device__ static bool begin(bool busy) {
    finish_own_copies();
    return is_needed(busy);
  }

  __device__ void prepare(int step) const { fetch</*All=*/false>(step); }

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
  __device__ SharedTile tile_of(Operand operand, int tile, bool ahead) const {
    if (operand == Operand::keys)
      return ahead ? memory_.keys_ahead.at(grid_, tile) : memory_.keys_behind.at(grid_, tile);
    return ahead ? memory_.values_ahead.at(grid_, tile) : memory_.values_behind.at(grid_, tile);
  }

  template <bool All>
  __device__ void fetch(int step) const {
    memory_.keys_ahead.template fetch<All>(grid_, keys_, first_tile_, step);
    memory_.values_ahead.template fetch<All>(grid_, values_, first_tile_, step);
    memory_.keys_behind.template fetch<All>(grid_, keys_, first_tile_, step);
    memory_.values_behind.template fetch<All>(grid_, values_, first_tile_, step);
  }

  Memory& memory_;
  TileGrid grid_;
  TileSource keys_;
  TileSource values_;
  int first_tile_;
};

}  // namespace tessera::kernel::tiles
