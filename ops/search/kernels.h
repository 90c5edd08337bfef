// The best k of a stream of scores, in one pass. A row has a list of about 2k candidates and a floor that a score must
// beat to join it. When the list is full, it is cut back to its best k, and the floor rises to the worst of those. Of n
// scores in random order only about k log2(n / k) ever join, so nearly all the work is one comparison per score.
//
// The list stays in the order of the stream, and every step is stable, so ties need no comparison of positions.
// Every branch depends on values that the whole team shares, and the leader alone adds to the list or cuts it.
#pragma once

#include <bit>

#include <tessera/core/kernel/math.h>

namespace tessera::kernel {

/// An integer that orders as a `T` does, with every NaN highest and the two zeros equal.
template <class T>
using SortKey = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <class Key>
constexpr Key highest_key = std::numeric_limits<Key>::max();

/// Negative floats order backwards as integers. This is its own inverse.
template <class Key>
TESSERA_HOST_DEVICE Key mirror_negative(Key bits) {
  return bits < 0 ? bits ^ highest_key<Key> : bits;
}

template <class T>
TESSERA_HOST_DEVICE SortKey<T> sort_key(T element) {
  using Key = SortKey<T>;
  if constexpr (std::is_integral_v<T>) {
    return element;
  } else {
    const Wide<T> value = Wide<T>(element) + Wide<T>(0);  // -0 becomes 0
    return choose(is_nan(value), highest_key<Key>, mirror_negative(std::bit_cast<Key>(value)));
  }
}

/// A level that `k` of the keys reach and at most `k` exceed. `k` of them must reach `floor`. It is found by
/// bisection, since counting vectorises and needs no branch, as partitioning would.
template <class Key>
TESSERA_HOST_DEVICE Key level_of_best(const auto& team, const Key* keys, int64_t count, int64_t k, Key floor) {
  Key ceiling = team.reduce(count, floor, Larger{}, [&](int64_t i) { return keys[i]; });
  while (floor < ceiling) {  // k keys reach the floor, and fewer lie above the ceiling
    const Key middle = (floor & ceiling) + ((floor ^ ceiling) >> 1);
    const Key reaching = team.template sum<Key>(count, [&](int64_t i) { return keys[i] > middle; });
    if (reaching >= k) floor = middle + 1;
    if (reaching <= k) ceiling = reaching == k ? floor : middle;
  }
  return floor;
}

/// The scores that one vote of the team covers, with a bit for each.
constexpr int ballot_width = 32;

/// Every row's candidates.
template <class Key>
struct Lists {
  Key* keys;           ///< [rows, capacity]
  int64_t* positions;  ///< [rows, capacity]
  int64_t* counts;     ///< [rows]
  Key* floors;         ///< [rows]
  int64_t capacity;    ///< At least 2k, and k with what one ballot can add.
  int64_t k;
};

/// One row's list, as each member of its team sees it.
template <class Key>
struct List {
  Key* keys;
  int64_t* positions;
  int64_t k;
  int64_t count;
  Key floor;

  TESSERA_HOST_DEVICE List(const Lists<Key>& all, int64_t row)
      : keys(all.keys + row * all.capacity),
        positions(all.positions + row * all.capacity),
        k(all.k),
        count(all.counts[row]),
        floor(all.floors[row]) {}

  TESSERA_HOST_DEVICE void keep_the_best(const auto& team) {
    if (count == k) return;
    team.sync();
    floor = level_of_best(team, keys, count, k, floor);
    int64_t ties = k - team.template sum<Key>(count, [&, level = floor](int64_t i) { return keys[i] > level; });
    team.sync();
    if (team.leads()) {
      for (int64_t from = 0, to = 0; from < count; ++from) {
        const Key key = keys[from];
        keys[to] = key;
        positions[to] = positions[from];
        to += key == floor ? ties-- > 0 : key > floor;
      }
    }
    team.sync();
    count = k;
  }
};

/// Takes in the next `width` scores of each row, which have the positions from `first` on.
template <class T>
struct OfferScores {
  using Key = SortKey<T>;

  Lists<Key> lists;
  const T* scores;
  int64_t width;
  int64_t first;
  int64_t span;  ///< So many scores are passed over at once, if none beats the floor.
  const int64_t* columns =
      nullptr;  ///< Like `scores`, and rising: if those are a choice, how far each is from `first`.

  TESSERA_HOST_DEVICE int64_t position(int64_t row, int64_t i) const {
    return first + (columns != nullptr ? columns[row * width + i] : i);
  }

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    List<Key> list(lists, row);
    const T* own = scores + row * width;
    const int64_t unopposed = list.count < list.k ? Smaller{}(list.k - list.count, width) : 0;
    team.each(unopposed, [&](int64_t i) {
      list.keys[list.count + i] = sort_key(own[i]);
      list.positions[list.count + i] = position(row, i);
    });
    list.count += unopposed;

    for (int64_t begin = unopposed; begin < width; begin += span) {
      const int64_t end = Smaller{}(begin + span, width);
      const Key best =
          team.reduce(end - begin, list.floor, Larger{}, [&](int64_t i) { return sort_key(own[begin + i]); });
      for (int64_t at = begin; at < end && best > list.floor; at += ballot_width) {
        admit(team, list, row, at, Smaller{}(end - at, int64_t{ballot_width}));
      }
    }
    team.sync();
    if (team.leads()) {
      lists.counts[row] = list.count;
      lists.floors[row] = list.floor;
    }
  }

  TESSERA_HOST_DEVICE void admit(const auto& team, List<Key>& list, int64_t row, int64_t at, int64_t count) const {
    const T* some = scores + row * width + at;
    auto ballot = team.template sum<uint32_t>(count, [&, floor = list.floor](int64_t i) {
      return static_cast<uint32_t>(sort_key(some[i]) > floor) << static_cast<uint32_t>(i);
    });
    if (list.count + count > lists.capacity) list.keep_the_best(team);
    for (; ballot != 0; ballot &= ballot - 1, ++list.count) {
      if (!team.leads()) continue;
      const int i = lowest_bit(ballot);
      list.keys[list.count] = sort_key(some[i]);
      list.positions[list.count] = position(row, at + i);
    }
  }

  TESSERA_HOST_DEVICE static int lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __ffs(static_cast<int>(bits)) - 1;
#else
    return std::countr_zero(bits);
#endif
  }
};

/// Writes each row's best k in order. It is a merge sort between the two halves of the list, in which each entry finds
/// its own place, so that a team can share it.
template <class Value>
struct SortLists {
  using Key = SortKey<Value>;

  Lists<Key> lists;
  int64_t* positions;  ///< [rows, k]
  Value* values;       ///< [rows, k]; null if the scores were integers.

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    List<Key> list(lists, row);
    list.keep_the_best(team);
    const int64_t k = list.k;
    int64_t half = 0;
    for (int64_t run = 1; run < k; run *= 2, half = k - half) {
      const Key* keys = list.keys + half;
      team.each(k, [&](int64_t i) {
        const int64_t other = (i & -run) ^ run;
        const int64_t ahead = count_ahead(keys + Smaller{}(other, k), Smaller{}(run, k - other), keys[i], other < i);
        const int64_t place = k - half + (i & ~run) + ahead;
        list.keys[place] = keys[i];
        list.positions[place] = list.positions[half + i];
      });
      team.sync();
    }
    team.each(k, [&](int64_t i) {
      positions[row * k + i] = list.positions[half + i];
      if (values != nullptr) values[row * k + i] = std::bit_cast<Value>(mirror_negative(list.keys[half + i]));
    });
  }

  /// How many of the falling `keys` come before `key`.
  TESSERA_HOST_DEVICE static int64_t count_ahead(const Key* keys, int64_t count, Key key, bool ties_too) {
    if (count <= 0) return 0;
    const auto is_ahead = [&](int64_t i) { return int64_t{ties_too ? keys[i] >= key : keys[i] > key}; };
    int64_t known = 0;
    for (; count > 1; count -= count / 2) known += is_ahead(known + count / 2 - 1) * (count / 2);
    return known + is_ahead(known);
  }
};

}  // namespace tessera::kernel
