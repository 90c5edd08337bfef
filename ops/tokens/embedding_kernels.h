// The gradient needs no atomics once the positions are sorted by token. A frequent token, such as padding, would still
// leave one thread a long sum, so the sorted list is summed in chunks first, and each token then adds up its chunks.
#pragma once

#include <algorithm>

#include <tessera/core/kernel/fault.h>
#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

template <class T>
struct Embed {
  T* y;
  const T* table;
  const int64_t* tokens;
  int64_t width;
  RangeCheck in_range;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t position) const {
    const int64_t token = tokens[position];
    const bool known = in_range(token);
    team.each(width, [&](int64_t i) { y[position * width + i] = known ? table[token * width + i] : T(0.F); });
  }
};

struct Use {
  int64_t token;
  int64_t position;

  TESSERA_HOST_DEVICE bool operator<(const Use& other) const {
    return token != other.token ? token < other.token : position < other.position;
  }
};

/// One round of a merge sort, which joins `ways` sorted runs at a time: a use goes behind all the smaller ones.
struct MergeUses {
  static constexpr int64_t ways = 8;
  Use* merged;
  const Use* runs;  ///< Null in the first round, which reads `tokens`.
  const int64_t* tokens;
  int64_t count;
  int64_t run_length;

  TESSERA_HOST_DEVICE Use at(int64_t index) const { return runs != nullptr ? runs[index] : Use{tokens[index], index}; }

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const Use own = at(index);
    const int64_t first = index - index % (ways * run_length);
    int64_t smaller[ways] = {};
    for (int64_t stride = run_length; stride > 0; stride /= 2) {  // the searches go side by side, to hide their latency
      for (int64_t way = 0; way < ways; ++way) {
        const int64_t probe = first + way * run_length + smaller[way] + stride - 1;
        if (smaller[way] < run_length && probe < count && at(probe) < own) smaller[way] += stride;
      }
    }
    int64_t position = first;
    for (const int64_t some : smaller) position += some;
    merged[position] = own;
  }
};

struct SortedUses {
  static constexpr int64_t chunk = 16;
  const Use* uses;
  int64_t count;
  int64_t width;

  TESSERA_HOST_DEVICE bool begins_token(int64_t at) const { return at == 0 || uses[at - 1].token != uses[at].token; }
};

/// Sums each stretch of one token within a chunk, into the row of `sums` at which the stretch begins.
template <class T>
struct SumChunks {
  SortedUses sorted;
  const T* dy;
  Wide<T>* sums;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t first = index / sorted.width * SortedUses::chunk;
    const int64_t column = index % sorted.width;
    Wide<T> total = 0;
    for (int64_t at = std::min(first + SortedUses::chunk, sorted.count) - 1; at >= first; --at) {
      total += Wide<T>(dy[sorted.uses[at].position * sorted.width + column]);
      if (at != first && !sorted.begins_token(at)) continue;
      sums[at * sorted.width + column] = total;
      total = 0;
    }
  }
};

template <class A>
struct SumTokens {
  SortedUses sorted;
  const A* sums;
  A* gradient;
  int64_t table_rows;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t first = index / sorted.width;
    const int64_t column = index % sorted.width;
    const int64_t token = sorted.uses[first].token;
    if (!sorted.begins_token(first) || token < 0 || token >= table_rows) return;
    A total = 0;
    for (int64_t at = first; at < sorted.count && sorted.uses[at].token == token;
         at += SortedUses::chunk - at % SortedUses::chunk) {
      total += sums[at * sorted.width + column];
    }
    gradient[token * sorted.width + column] += total;
  }
};

}  // namespace tessera::kernel
