// What lies between the GEMMs and the activation, on rows [heads, queries, keys] of a chunk.
#pragma once

#include <tessera/ops/geometric/attention_kernels.h>

namespace tessera::kernel {

/// Some queries of some heads.
struct QueryChunk {
  int64_t first_head;
  int64_t heads;
  int64_t first_query;
  int64_t queries;

  TESSERA_HOST_DEVICE int64_t head(int64_t row) const { return first_head + row / queries; }
  TESSERA_HOST_DEVICE int64_t query(int64_t row) const { return first_query + row % queries; }
};

/// Turns q . k into the logits, in place.
template <class T>
struct MakeLogits {
  using A = Wide<T>;
  Attention<T> attention;
  QueryChunk chunk;
  A* products;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t head = chunk.head(row);
    const int64_t own = chunk.query(row) + attention.offset;
    const A back = attention.back.value(head, chunk.query(row));
    const A front = attention.front.value(head, chunk.query(row));
    const bool* const padding = attention.padding != nullptr ? attention.padding + head / attention.q.per_sample * attention.keys : nullptr;
    A* const logits = products + row * attention.keys;
    constexpr int64_t batch = 4;  // loads in flight
    const int64_t part = (attention.keys + batch - 1) / batch;
    team.each(part, [&](int64_t first) {
      A values[batch];
      for (int i = 0; i < batch; ++i) values[i] = first + i * part < attention.keys ? logits[first + i * part] : 0;
      for (int64_t i = 0, key = first; i < batch && key < attention.keys; ++i, key += part) {
        const bool hidden = (padding != nullptr && padding[key]) || (attention.hide_diagonal && key == own);
        logits[key] = hidden ? -infinity<A> : attention.scale * values[i] + (key > own ? front : back);
      }
    });
  }
};

/// The gradients of `back` and `front`, from those of the logits.
template <class A>
struct SumSides {
  QueryChunk chunk;
  int64_t all_queries;
  int64_t keys;
  int64_t offset;
  const A* d_logits;
  A* sums;  ///< [all heads, all queries, 2]

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const A* const own = d_logits + row * keys;
    const int64_t behind = chunk.query(row) + offset + 1;
    const A back = team.template sum<A>(behind, [&](int64_t key) { return own[key]; });
    const A front = team.template sum<A>(keys - behind, [&](int64_t key) { return own[behind + key]; });
    A* const to = sums + 2 * (chunk.head(row) * all_queries + chunk.query(row));
    if (team.leads()) to[0] = back, to[1] = front;
  }
};

}  // namespace tessera::kernel
