// The rows that are scored are numbered by slot and centre. Without sampling a class's slot is its row in the shard.
#pragma once

#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

/// From the scored rows of a chunk to the rows of the weight, [classes * centres, D].
struct RowMap {
  const int64_t* sample = nullptr;  ///< Each slot's class or -1; null without sampling.
  int64_t centres = 1;
  int64_t first = 0;  ///< The chunk's first scored row.

  /// -1 for an unused slot.
  TESSERA_HOST_DEVICE int64_t operator()(int64_t row) const {
    row += first;
    if (sample == nullptr) return row;
    const int64_t chosen = sample[row / centres];
    return chosen < 0 ? -1 : chosen * centres + row % centres;
  }
};

using WideWord = Pack<uint32_t, 4>;

/// Copies the scored rows side by side, as words of any type. An unused slot gets zeros.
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

}  // namespace tessera::kernel
