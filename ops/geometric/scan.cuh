// How a warp scans outward from a tile of 32 queries.
//
// The tensor cores leave a tile of logits spread over the warp, while the scan wants a thread to each row, so tiles
// pass through shared memory. Step s takes, for every row, the next 32 keys on each side of that row's own position.
// They lie in the tiles s and s + 1, so each side keeps two tiles, and after the step tile s is finished.
#pragma once

#include <tessera/ops/geometric/attention_kernels.h>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel::tiles {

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
};

__device__ inline Strip strip_of(const Heads<bfloat16>& heads, int64_t head, int rows, int columns, int first_row) {
  return {heads.at(head), heads.row_stride, rows, columns, first_row};
}

/// A `Cell` holds a key's logit, in base 2, until the scan replaces it by what it makes of it.
template <class Cell>
class Scan {
 public:
  /// With this padding neither the tiles' nor the scan's accesses meet in a bank.
  using Ring = Cell[side][4 * side + 8];

  __device__ Scan(const Attention<bfloat16>& attention, Ring& ring, int64_t index)
      : attention_(attention),
        grid_(attention),
        ring_(ring),
        head(index / grid_.query_tiles),
        tile(static_cast<int>(index % grid_.query_tiles)),
        query(tile * side + threadIdx.x),
        has_query(query < attention.queries),
        back_(has_query ? attention.back.value(head, query) * log2_e : 0),
        front_(has_query ? attention.front.value(head, query) * log2_e : 0) {}

  /// The steps until both sides have run out of keys.
  __device__ int steps() const { return max(grid_.end_key_tile - tile, tile - grid_.first_key_tile + 1); }

  __device__ Strip queries_of(const Heads<bfloat16>& heads, int depth) const {
    return strip_of(heads, head, attention_.queries, depth, tile * side);
  }
  __device__ Strip keys_of(const Heads<bfloat16>& heads, int depth, int distance) const {
    return strip_of(heads, head, attention_.keys, depth, first_key(distance));
  }

  /// Calls `visit(distance)` for the key tiles that `step` finishes.
  __device__ void each_tile(int step, const auto& visit) const {
#pragma unroll 1
    for (int distance = step; distance >= -step; distance -= max(2 * step, 1)) {
      if (grid_.has_keys(tile + distance)) visit(distance);
    }
  }

  /// Calls `fetch(distance)` for the tiles that `step` lacks: its farther ones, and on a `cold` start the nearer too.
  __device__ void prepare(int step, bool cold, const auto& fetch) const {
#pragma unroll 1
    for (int turn = cold ? (step == 0 ? 1 : 0) : 2; turn < 4; ++turn) {
      const int direction = turn % 2 == 0 ? -1 : 1;
      if (grid_.has_keys(tile + direction * step)) fetch(direction * (step + turn / 2));
    }
    __syncwarp();
  }

  __device__ Sums products(const Heads<bfloat16>& of_queries, const Heads<bfloat16>& of_keys, int depth,
                           int distance) const {
    if (!grid_.has_keys(tile + distance)) return {};
    return queries_of(of_queries, depth).times(keys_of(of_keys, depth, distance));
  }

  /// Computes a tile's logits, and calls `put(row, column, logits, cells)` for this thread's pairs.
  __device__ void fetch_logits(int distance, const auto& put) const {
    const bool hides_own = attention_.hides(head, first_key(distance) + threadIdx.x);
    const Sums sums = products(attention_.q, attention_.k, attention_.depth, distance);
    const unsigned hidden = __ballot_sync(~0U, hides_own);
    const float scale = attention_.scale * log2_e;
    const bool on_diagonal = distance == 0 && attention_.hide_diagonal;
    each_block([&](int row, int column) {
      const unsigned bits =
          (on_diagonal ? hidden | 1U << (8 * row + own_row()) : hidden) >> (8 * column + own_column());
      const float2 product = sums.blocks[row][column];
      put(row, column,
          float2{bits & 1 ? -infinity<float> : product.x * scale, bits & 2 ? -infinity<float> : product.y * scale},
          pair_at(distance, row, column));
    });
  }

  __device__ Pack<Cell, 2>& pair_at(int distance, int row, int column) const {
    return reinterpret_cast<Pack<Cell, 2>&>(
        ring_[8 * row + own_row()][slot(distance * side) + 8 * column + own_column()]);
  }

  /// Takes a step: replaces each cell by `visit(cell, hit, weight, in_front)`. The weights are rounded to bfloat16, as
  /// the tensor cores will see them, so that the backward pass's sums agree with the forward pass's result.
  __device__ void take(int step, float& unmatched, const auto& visit) const {
    walk(step, [&](Cell cell, bool in_front) {
      const float odds = odds_of(reinterpret_cast<const float&>(cell) + (in_front ? front_ : back_));
      const float miss = reciprocal(1 + odds);
      const float hit = odds * miss;
      const float weight = rounded(hit * unmatched);
      unmatched *= miss;
      return visit(cell, hit, weight, in_front);
    });
    if (unmatched < std::numeric_limits<float>::min()) unmatched = 0;
  }

  /// In place of a step, once every row is spent: finishes the step's tiles with zeros.
  __device__ void close(int step) const {
    walk(step, [](Cell, bool) { return Cell{}; });
  }

 private:
  static constexpr float log2_e = 1.44269504F;

  /// Capped where 1 / (1 + it) is still a normal float.
  __device__ static float odds_of(float logit) {
    asm("min.NaN.f32 %0, %0, 125.0;" : "+f"(logit));
    return power_of_two(logit);
  }

  __device__ int first_key(int distance) const { return attention_.offset + (tile + distance) * side; }

  /// The ring's column for the key that lies `key` after the tile's first query.
  __device__ static int slot(int key) { return (key & (2 * side - 1)) + (key < 0 ? 2 * side : 0); }

  __device__ void walk(int step, const auto& replace) const {
    const bool left = grid_.has_keys(tile - step);
    const bool right = grid_.has_keys(tile + step);
    if (left && right) {
      walk_sides<true, true>(step, replace);
    } else if (left) {
      walk_sides<true, false>(step, replace);
    } else {
      walk_sides<false, true>(step, replace);
    }
    __syncwarp();
  }

  /// Reads a batch of cells before it writes any, so that their exponentials overlap.
  template <bool Left, bool Right>
  __device__ void walk_sides(int step, const auto& replace) const {
    constexpr int batch = 8;
    Cell* const row = ring_[threadIdx.x];
    const int own = threadIdx.x;
#pragma unroll 1
    for (int distance = step * side; distance < (step + 1) * side; distance += batch) {
      if (distance >= attention_.keys) {  // as in most of a short sequence's only step
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          if (Left) row[slot(own - distance - i)] = {};
          if (Right) row[(own + 1 + distance + i) & (2 * side - 1)] = {};
        }
        continue;
      }
      Cell left[batch];
      Cell right[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (Left) left[i] = row[slot(own - distance - i)];
        if (Right) right[i] = row[(own + 1 + distance + i) & (2 * side - 1)];
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (Left) row[slot(own - distance - i)] = replace(left[i], false);
        if (Right) row[(own + 1 + distance + i) & (2 * side - 1)] = replace(right[i], true);
      }
    }
  }

  const Attention<bfloat16>& attention_;
  TileGrid grid_;
  Ring& ring_;

 public:
  const int64_t head;
  const int tile;
  const int query;  ///< This thread's.
  const bool has_query;

 private:
  float back_;
  float front_;
};

}  // namespace tessera::kernel::tiles
