// How a warp scans outward from 16 queries, which are one half of a tile.
//
// Step s takes the tile s to the right. The keys to the left that alternate with it lie two farther on from each row to
// the next, so they go through a ring of two tiles in shared memory. A thread then has 16 consecutive turns of two
// rows, and the four threads of a row join theirs with two shuffles.
#pragma once

#include <numbers>

#include <tessera/ops/geometric/tile_grid.cuh>

namespace tessera::kernel::tiles {

/// Over the threads of a row, in their order: the `values` before this thread's, and all of them.
struct RowScan {
  float earlier;
  float all;

  __device__ RowScan(float value, float identity, const auto& combine) {
    const float neighbour = __shfl_xor_sync(~0U, value, 1);
    const float both = combine(value, neighbour);
    const float others = __shfl_xor_sync(~0U, both, 2);
    earlier = combine(threadIdx.x & 1 ? neighbour : identity, threadIdx.x & 2 ? others : identity);
    all = combine(both, others);
  }
};

/// A value for each of a thread's turns in one row of a step, which may have run out of keys on one side.
template <bool Left, bool Right>
struct Turns {
  static constexpr int count = Left && Right ? 16 : 8;
  float of[count];

  __device__ static constexpr bool in_front(int turn) { return Left && Right ? turn % 2 == 1 : Right; }
  /// Of the `nth` of this thread's 8 keys on a side, outward.
  __device__ float& key(int nth, bool front) { return of[Left && Right ? 2 * nth + front : nth]; }

  /// From logits in base 2 to the chances of a hit. Returns the weights, and what is `left` unmatched after them.
  __device__ Turns weigh(float& unmatched, float& left) {
    Turns weights;
    left = 1;
#pragma unroll
    for (int turn = 0; turn < count; ++turn) {
      asm("min.NaN.f32 %0, %0, 125.0;" : "+f"(of[turn]));  // where 1 / (1 + odds) is still a normal float
      const float odds = power_of_two(of[turn]);
      const float miss = reciprocal(1 + odds);
      of[turn] = odds * miss;
      left *= miss;
      weights.of[turn] = odds * left;
    }
    const RowScan misses(left, 1, [](float a, float b) { return a * b; });
    const float reached = unmatched * misses.earlier;
#pragma unroll
    for (float& weight : weights.of) weight *= reached;
    left *= reached;
    unmatched *= misses.all;
    if (unmatched < std::numeric_limits<float>::min()) unmatched = 0;
    return weights;
  }
};

/// It takes `Planes` numbers for each key, the logit first, and makes as many bfloat16 results of them.
template <int Planes>
class Scan {
 public:
  using Words = Pack<uint32_t, 2>;
  /// Pairs of keys, padded so that no access meets another in a bank. A pair's results replace its logits.
  using Ring = Words[Planes][warp_rows][side + 2];
  using Results = Pack<WarpRows<side>, Planes>;

  struct Tiles {
    WarpSums<side> of[Planes];
  };

  __device__ Scan(const Attention<bfloat16>& attention, Ring& ring, const HalfTile& own)
      : attention_(attention),
        grid_(attention),
        ring_(ring),
        tile_(own.tile),
        lower_(own.lower),
        padding_(attention.padding_of(own.head)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = min(own.query(half), attention.queries - 1);
      biases_[half][0] = attention.back.value(own.head, query) * log2_e;
      biases_[half][1] = attention.front.value(own.head, query) * log2_e;
    }
    if (lower_ == 1) put_behind({}, 1);  // these keys all lie in front, so the first step passes over them
  }

  /// The steps until both sides have run out of keys.
  __device__ int steps() const { return max(grid_.end_key_tile - tile_, tile_ + lower_ - grid_.first_key_tile + 1); }

  /// The part of a step that the next one needs. `multiply(tile, ahead)` gives a tile's planes, of which the first is
  /// the products of the queries with the keys.
  __device__ void look_behind(int step, const auto& multiply) const {
    const int distance = lower_ - step - 1;
    if (!has_left(step) || distance == 0) return;
    put_behind(grid_.has_keys(tile_ + distance) ? multiply(tile_ + distance, false) : Tiles{}, distance);
  }

  /// The rest of the step. `replace(half, turns)` turns a row's planes into its results. `use(distance, results)` then
  /// gets the tiles that are finished: `step` to the right, and `step - lower` to the left.
  __device__ void take(int step, const auto& multiply, const auto& replace, const auto& use) const {
    const bool left = has_left(step);
    const bool right = has_right(step);
    Tiles planes;
    if (right) {
      planes = multiply(tile_ + step, true);
      if (step == 0) put_behind(planes, 0);
      make_logits<true>(planes.of[0], step);
    }
    __syncwarp();
    Results ahead;
    if (left && right) {
      walk<true, true>(step, planes, ahead, replace);
    } else if (left) {
      walk<true, false>(step, planes, ahead, replace);
    } else {
      walk<false, true>(step, planes, ahead, replace);
    }
    __syncwarp();
    if (step == 0) join_diagonal(ahead);
    if (step > 0 && right) use(step, ahead);
    hand_over(lower_ - step, use);
  }

  /// Both parts, if the step is off the diagonal and meets no hidden key; else it returns false. Few warps share a
  /// scheduler, so each must overlap its own chains of instructions, and the compiler does that only between branches.
  /// It calls `meanwhile()` while its products are under way.
  __device__ bool take_if_plain(int step, const auto& multiply, const auto& meanwhile, const auto& replace,
                                const auto& use) const {
    const bool left = has_left(step);
    const bool right = has_right(step);
    const int behind = lower_ - step - 1;
    if (step < 2 || (left && first_key(behind) < 0) || (right && first_key(step + 1) > attention_.keys)) return false;
    if (padding_ != nullptr && __any_sync(~0U, (left && hides_own(behind)) || (right && hides_own(step)))) return false;
    if (left && right) {
      take_plain<true, true>(step, multiply, meanwhile, replace, use);
    } else if (left) {
      take_plain<true, false>(step, multiply, meanwhile, replace, use);
    } else {
      take_plain<false, true>(step, multiply, meanwhile, replace, use);
    }
    return true;
  }

  /// In place of the step after the last: finishes the tile that the last one began, with zeros.
  __device__ void close(int step, const auto& use) const {
    if (!grid_.has_keys(tile_ + lower_ - step)) return;
    __syncwarp();
    each_pair([&](int block, int half) { cell(0, half, mirrored_pair(step, block, half)) = {}; });
    __syncwarp();
    hand_over(lower_ - step, use);
  }

  /// A finished tile that is still in the ring.
  __device__ void hand_over(int distance, const auto& use) const {
    if (distance <= 0 && grid_.has_keys(tile_ + distance)) use(distance, finished(distance));
  }

 private:
  static constexpr float log2_e = std::numbers::log2e_v<float>;

  __device__ static void each_pair(const auto& visit) {
#pragma unroll
    for (int i = 0; i < 8; ++i) visit(i % 4, i / 4);
  }

  /// In the tile.
  __device__ int row(int half) const { return lower_ * warp_rows + own_row() + 8 * half; }
  /// These two count pairs of keys from the tile's first query.
  __device__ static int own_pair(int distance, int block) {
    return (distance & 1) * side / 2 + 2 * own_column() + block;
  }
  __device__ int mirrored_pair(int step, int block, int half) const {
    return (row(half) - own_pair(step, block)) & (side - 1);
  }
  __device__ Words& cell(int plane, int half, int pair) const {
    return static_cast<Words*>(__builtin_assume_aligned(ring_[plane][own_row() + 8 * half], 16))[pair];
  }

  /// A bit for each key of the diagonal's tile that lies after the query.
  __device__ unsigned keys_in_front(int half) const { return ~1U << row(half); }

  __device__ bool has_left(int step) const { return tile_ + lower_ - step >= grid_.first_key_tile; }
  __device__ bool has_right(int step) const { return tile_ + step < grid_.end_key_tile; }
  __device__ int first_key(int distance) const { return attention_.offset + (tile_ + distance) * side; }

  /// Each lane answers for one key of the tile.
  __device__ bool hides_own(int distance) const {
    return attention_.hides(padding_, first_key(distance) + threadIdx.x % 32);
  }

  template <bool Left, bool Right>
  __device__ void take_plain(int step, const auto& multiply, const auto& meanwhile, const auto& replace,
                             const auto& use) const {
    __builtin_assume(step >= 2);
    const int behind = lower_ - step;
    __builtin_assume(behind < 0);
    Tiles planes;
    if constexpr (Left) {
      planes = multiply(tile_ + behind - 1, false);
      scale<false>(planes.of[0]);
      put_in_ring(planes, behind - 1);
    }
    if constexpr (Right) {
      planes = multiply(tile_ + step, true);
      scale<true>(planes.of[0]);
    }
    meanwhile();
    if (Left) __syncwarp();
    Results ahead;
    walk<Left, Right>(step, planes, ahead, replace);
    if (Left) __syncwarp();
    if (Right) use(step, ahead);
    if (Left) use(behind, finished(behind));
  }

  __device__ Results finished(int distance) const {
    Results tile;
    each_pair([&](int block, int half) {
      const Words words = cell(0, half, own_pair(distance, block));
#pragma unroll
      for (int plane = 0; plane < Planes; ++plane) tile[plane].pair(block, half) = words[plane];
    });
    return tile;
  }

  __device__ void put_behind(Tiles planes, int distance) const {
    make_logits<false>(planes.of[0], distance);
    put_in_ring(planes, distance);
  }

  __device__ void put_in_ring(const Tiles& planes, int distance) const {
    each_pair([&](int block, int half) {
#pragma unroll
      for (int plane = 0; plane < Planes; ++plane)
        cell(plane, half, own_pair(distance, block)) = same_bits<Words>(planes.of[plane].values[block][half]);
    });
  }

  /// To logits in base 2.
  template <bool InFront>
  __device__ void scale(WarpSums<side>& products) const {
    const float factor = attention_.scale * log2_e;
    products.each([&](int, int half, float2& pair) {
      pair = {fmaf(pair.x, factor, biases_[half][InFront]), fmaf(pair.y, factor, biases_[half][InFront])};
    });
  }

  /// The same, with hidden keys and those of the other side left out.
  template <bool InFront>
  __device__ void make_logits(WarpSums<side>& products, int distance) const {
    const bool own_is_hidden = (!InFront && distance > 0) || hides_own(distance);
    scale<InFront>(products);
    const unsigned hidden = __ballot_sync(~0U, own_is_hidden);
    if (hidden == 0 && distance != 0) return;
    products.each([&](int block, int half, float2& pair) {
      const unsigned diagonal = unsigned{attention_.hide_diagonal} << row(half);
      const unsigned other_side = InFront ? ~keys_in_front(half) : keys_in_front(half) | diagonal;
      const unsigned bits = (distance == 0 ? hidden | other_side : hidden) >> 4 * own_column();
      if (bits & 1 << 2 * block) pair.x = -infinity<float>;
      if (bits & 2 << 2 * block) pair.y = -infinity<float>;
    });
  }

  template <bool Left, bool Right>
  __device__ void walk(int step, const Tiles& planes, Results& ahead, const auto& replace) const {
    Turns<Left, Right> turns[2][Planes];
    each_pair([&](int block, int half) {
#pragma unroll
      for (int plane = 0; plane < Planes; ++plane) {
        auto& own = turns[half][plane];
        if constexpr (Left) {
          const auto pair = same_bits<float2>(Words(cell(plane, half, mirrored_pair(step, block, half))));
          own.key(2 * block, false) = pair.y, own.key(2 * block + 1, false) = pair.x;
        }
        if constexpr (Right) {
          const float2 pair = planes.of[plane].values[block][half];
          own.key(2 * block, true) = pair.x, own.key(2 * block + 1, true) = pair.y;
        }
      }
    });
    replace(0, turns[0]);
    replace(1, turns[1]);
    each_pair([&](int block, int half) {
      Words behind{};
#pragma unroll
      for (int plane = 0; plane < Planes; ++plane) {
        auto& own = turns[half][plane];
        if (Left) behind[plane] = pair_of(own.key(2 * block + 1, false), own.key(2 * block, false));
        if (Right) ahead[plane].pair(block, half) = pair_of(own.key(2 * block, true), own.key(2 * block + 1, true));
      }
      if (Left) cell(0, half, mirrored_pair(step, block, half)) = behind;
    });
  }

  /// The diagonal's tile has keys of both sides. Those in front join the others in the ring.
  __device__ void join_diagonal(const Results& ahead) const {
    each_pair([&](int block, int half) {
      const unsigned bits = keys_in_front(half) >> (4 * own_column() + 2 * block);
      const Pair mask = (bits & 1 ? 0xffffU : 0) | (bits & 2 ? 0xffff0000U : 0);
      Words& words = cell(0, half, own_pair(0, block));
#pragma unroll
      for (int plane = 0; plane < Planes; ++plane)
        words[plane] = (words[plane] & ~mask) | (ahead[plane].pair(block, half) & mask);
    });
  }

  const Attention<bfloat16>& attention_;
  TileGrid grid_;
  Ring& ring_;
  int tile_;
  int lower_;
  const bool* padding_;
  float biases_[2][2];  // of each row: back and front
};

}  // namespace tessera::kernel::tiles
