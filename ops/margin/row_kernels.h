// The rows that are scored are numbered by place and centre. Without sampling a class's place is its row in the shard.
#pragma once

#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

/// From the scored rows of a chunk to the rows of the weight, [classes * centres, D].
struct RowMap {
  const int64_t* sample = nullptr;  ///< Each place's class or -1; null without sampling.
  int64_t centres = 1;
  int64_t first = 0;  ///< The chunk's first scored row.

  /// -1 for an unused place.
  TESSERA_HOST_DEVICE int64_t operator()(int64_t row) const {
    row += first;
    if (sample == nullptr) return row;
    const int64_t chosen = sample[row / centres];
    return chosen < 0 ? -1 : chosen * centres + row % centres;
  }
};

using WideWord = Pack<uint32_t, 4>;

/// Copies the scored rows side by side, as words of any type. An unused place gets zeros.
template <class Word>
struct GatherRows {
  Word* to;
  const Word* from;
  int64_t words;
  RowMap map;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t source = map(row);
    team.each(words, [&](int64_t i) { to[row * words + i] = source < 0 ? Word{} : from[source * words + i]; });
  }
};

template <class A>
struct AddToRows {
  A* to;
  const A* tile;
  int64_t width;
  RowMap map;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t target = map(row);
    if (target >= 0) team.each(width, [&](int64_t i) { to[target * width + i] += tile[row * width + i]; });
  }
};

/// Joins several batches' samples, a batch at a time: a class that an earlier batch has gives its gradient to that
/// place, and gives up its own.
template <class A>
struct JoinPlaces {
  int64_t* sample;  ///< Of all the batches, like `gradients`.
  A* gradients;
  int64_t width;
  int64_t first_place;
  int64_t* place_of_class;  ///< -1 at first.

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t index) const {
    const int64_t place = first_place + index;
    const int64_t chosen = sample[place];
    const int64_t earlier = chosen < 0 ? -1 : place_of_class[chosen];
    team.sync();
    if (earlier >= 0)
      team.each(width, [&](int64_t i) { gradients[earlier * width + i] += gradients[place * width + i]; });
    if (!team.leads() || chosen < 0) return;
    if (earlier >= 0) {
      sample[place] = -1;
    } else {
      place_of_class[chosen] = place;
    }
  }
};

}  // namespace tessera::kernel
