// Products of 32 × 32 bfloat16 tiles on the tensor cores, by one warp, straight from global memory.
//
// A thread loads 8 adjacent values of a row at once. That is not the order in which `mma` numbers them, but the order
// of a sum is free, and so is that of the result's columns. So no tile passes through shared memory, and a thread ends
// with 8 adjacent results to store.
#pragma once

#include <tessera/core/kernel/pack.h>

namespace tessera::kernel::tiles {

constexpr int side = 32;

/// A thread holds, of each 8 × 8 block, row `own_row()` and the two columns from `own_column()`.
__device__ inline int own_row() { return threadIdx.x % 32 / 4; }
__device__ inline int own_column() { return threadIdx.x % 4 * 2; }

/// Over the four threads that share a row.
__device__ inline float over_row(float value, const auto& combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

__device__ inline uint32_t address(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

/// Two bfloat16 values.
using Pair = uint32_t;

__device__ inline Pair pair_of(float first, float second) {
  Pair pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ inline float2 values_of(Pair pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & ~0xffffU)};
}

template <class To, class From>
__device__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// These two convert a word at a time, which the compiler does not find for itself. `T` is float or bfloat16.
template <class T, int Width>
__device__ Pack<float, Width> floats_of(const Pack<T, Width>& stored) {
  if constexpr (std::is_same_v<T, float>) {
    return stored;
  } else {
    const auto words = same_bits<Pack<Pair, Width / 2>>(stored);
    Pack<float2, Width / 2> pairs;
    TESSERA_EACH_LANE
    for (int i = 0; i < Width / 2; ++i) pairs[i] = values_of(words[i]);
    return same_bits<Pack<float, Width>>(pairs);
  }
}

template <class T, int Width>
__device__ Pack<T, Width> stored_as(const Pack<float, Width>& values) {
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    Pack<Pair, Width / 2> words;
    TESSERA_EACH_LANE
    for (int i = 0; i < Width / 2; ++i) words[i] = pair_of(values[2 * i], values[2 * i + 1]);
    return same_bits<Pack<T, Width>>(words);
  }
}

/// To the nearest bfloat16.
__device__ inline float rounded(float value) { return __uint_as_float(pair_of(0, value)); }

__device__ inline Pair transposed(Pair block) {
  Pair result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(block));
  return result;
}

/// From a thread's pairs of four blocks side by side to the 8 adjacent values from `4 * own_column()`, and back.
__device__ inline Pack<Pair, 4> as_run(Pack<Pair, 4> pairs) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & distance) != 0) continue;
      const Pair got = __shfl_xor_sync(~0U, upper ? pairs[i] : pairs[i + distance], distance);
      pairs[i] = upper ? got : pairs[i];
      pairs[i + distance] = upper ? pairs[i + distance] : got;
    }
  }
  return pairs;
}

/// Calls `visit(row, column)` for each of a tile's 4 × 4 blocks, in straight code.
__device__ inline void each_block(const auto& visit) {
#pragma unroll
  for (int row = 0; row < 4; ++row) {
#pragma unroll
    for (int column = 0; column < 4; ++column) visit(row, column);
  }
}

/// A bfloat16 operand.
struct Tile {
  Pack<Pair, 4> blocks[4];

  __device__ Tile transposed() const {
    Tile result;
    each_block([&](int row, int column) { result.blocks[column][row] = tiles::transposed(blocks[row][column]); });
    return result;
  }

  /// To and from an array of tiles in memory, which keeps them in the threads' order.
  __device__ void save(bfloat16* tiles, int64_t index) const {
    auto* const to = reinterpret_cast<Pack<Pair, 4>*>(tiles + index * side * side) + threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < 4; ++row) to[row * 32] = blocks[row];
  }

  __device__ static Tile restore(const bfloat16* tiles, int64_t index) {
    const auto* const from = reinterpret_cast<const Pack<Pair, 4>*>(tiles + index * side * side) + threadIdx.x % 32;
    return {{from[0], from[32], from[64], from[96]}};
  }
};

/// A number for each of this thread's four rows of a tile.
struct PerRow {
  float of[4] = {};

  __device__ void add_dots(const Tile& a, const Tile& b) {
    each_block([&](int row, int column) {
      const float2 left = values_of(a.blocks[row][column]);
      const float2 right = values_of(b.blocks[row][column]);
      of[row] = fmaf(left.y, right.y, fmaf(left.x, right.x, of[row]));
    });
  }

  __device__ void add_sums(const Tile& a) {
    each_block([&](int row, int column) {
      const float2 pair = values_of(a.blocks[row][column]);
      of[row] += pair.x + pair.y;
    });
  }

  /// Over the four threads that share the rows.
  __device__ void join(const auto& combine) {
#pragma unroll
    for (float& value : of) value = over_row(value, combine);
  }

  /// The numbers of this thread's two columns of a block, in a product with the transpose.
  __device__ float2 as_columns(int block) const {
    return {__shfl_sync(~0U, of[block], 4 * own_column()), __shfl_sync(~0U, of[block], 4 * own_column() + 4)};
  }
};

/// Adds a · bᵀ, where `a` is 2 × 2 blocks, column by column, and `b` is two side by side.
__device__ inline void multiply_blocks(float2& upper, float2& lower, const Pack<Pair, 4>& a, Pair b_left,
                                       Pair b_right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(upper.x), "+f"(upper.y), "+f"(lower.x), "+f"(lower.y)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
}

/// A float32 result.
struct Sums {
  float2 blocks[4][4] = {};

  /// Adds a · bᵀ.
  __device__ void add_product(const Tile& a, const Tile& b) {
#pragma unroll
    for (int inner = 0; inner < 4; inner += 2) {
#pragma unroll
      for (int row = 0; row < 4; row += 2) {
#pragma unroll
        for (int column = 0; column < 4; ++column) {
          multiply_blocks(blocks[row][column], blocks[row + 1][column],
                          {{a.blocks[row][inner], a.blocks[row + 1][inner], a.blocks[row][inner + 1],
                            a.blocks[row + 1][inner + 1]}},
                          b.blocks[column][inner], b.blocks[column][inner + 1]);
        }
      }
    }
  }

  /// Takes off a tile as `Strip` loads it, with each row times its factor.
  __device__ void subtract(const PerRow& factors, const Tile& tile) {
    each_block([&](int row, int column) {
      const float2 pair = values_of(tile.blocks[row][column]);
      blocks[row][column].x -= factors.of[row] * pair.x;
      blocks[row][column].y -= factors.of[row] * pair.y;
    });
  }

  /// Where the columns are a matrix's: the 8 adjacent values, from `4 * own_column()`, of a row of blocks.
  __device__ Pack<float, 8> run(int row) const {
    Pack<float, 8> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) values[2 * i] = blocks[row][i].x, values[2 * i + 1] = blocks[row][i].y;
    return values;
  }
};

__device__ inline void save_rounded(bfloat16* to, const Pack<float, 8>& values) {
  Pack<Pair, 4> pairs;
#pragma unroll
  for (int i = 0; i < 4; ++i) pairs[i] = pair_of(values[2 * i], values[2 * i + 1]);
  *reinterpret_cast<Pack<Pair, 4>*>(to) = pairs;
}

/// What is read `once` stays out of the L1 cache. So does what is `changing` while the kernel runs.
enum class Reading { often, once, changing };

/// Zeros unless `inside`. It is one predicated instruction: from a branch or a selection, the compiler makes code that
/// waits for the load.
template <Reading How = Reading::often>
__device__ Pack<Pair, 4> load_if(bool inside, const void* from) {
  Pack<Pair, 4> words{};
#define TESSERA_LOAD(hint)                                                                                    \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global." hint ".v4.b32 {%0, %1, %2, %3}, [%4]; }" \
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])                               \
               : "l"(from), "r"(int{inside}))
  if constexpr (How == Reading::often) TESSERA_LOAD("nc.L2::128B");
  if constexpr (How == Reading::once) TESSERA_LOAD("nc.L1::no_allocate");
  if constexpr (How == Reading::changing) TESSERA_LOAD("L1::no_allocate");
#undef TESSERA_LOAD
  return words;
}

/// 32 consecutive rows of a matrix whose rows start at multiples of 16 bytes. What lies outside it reads as 0.
class Strip {
 public:
  __device__ Strip(const bfloat16* matrix, int64_t stride, int rows, int columns, int first_row)
      : first_(matrix + (first_row + own_row()) * stride + 4 * own_column()),
        stride_(stride),
        row_(first_row + own_row()),
        rows_(rows),
        columns_(columns) {}

  /// The 32 columns from `column`.
  __device__ Tile load(int column) const {
    Tile tile;
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      const bool inside = unsigned(row_ + 8 * row) < unsigned(rows_) && column + 4 * own_column() < columns_;
      tile.blocks[row] = load_if(inside, first_ + 8 * row * stride_ + column);
    }
    return tile;
  }

  /// The products of each of these rows with each of `other`'s.
  __device__ Sums times(const Strip& other) const {
    Sums sums;
    for (int column = 0; column < columns_; column += 2 * side) {
      const Tile tiles[] = {load(column), other.load(column), load(column + side), other.load(column + side)};
      sums.add_product(tiles[0], tiles[1]);
      sums.add_product(tiles[2], tiles[3]);
    }
    return sums;
  }

 private:
  const bfloat16* first_;
  int64_t stride_;
  int row_;
  int rows_;
  int columns_;
};

/// 32 rows by 64 columns of a result.
struct Slab {
  static constexpr int width = 2 * side;
  int column;
  Sums halves[2];

  /// Adds `weights`, or their transpose, times the rows of `strip`.
  __device__ void add(Tile weights, const Strip& strip, bool transpose = false) {
    const Tile tiles[] = {strip.load(column), strip.load(column + side)};
    if (transpose) weights = weights.transposed();
    halves[0].add_product(weights, tiles[0].transposed());
    halves[1].add_product(weights, tiles[1].transposed());
  }

  /// Calls `visit(block_row, row, column, values)` for this thread's runs of 8, up to `columns`.
  __device__ void each_run(int columns, const auto& visit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int at = column + half * side + 4 * own_column();
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        if (at < columns) visit(row, 8 * row + own_row(), at, halves[half].run(row));
      }
    }
  }
};

}  // namespace tessera::kernel::tiles
