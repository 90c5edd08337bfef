#pragma once

#include <tessera/ops/geometric/activation_kernels.h>
#include <tessera/ops/geometric/attention_kernels.h>

namespace tessera::kernel {

/// Some queries of some heads.
struct QueryChunk {
  int64_t first_head;
  int64_t heads;
  int64_t first_query;
  int64_t queries;
};

/// The activation or its gradient, on the products q . k of a chunk, [heads, queries, keys].
template <class T, template <class> class Pass>
struct OnProducts {
  using A = Wide<T>;
  Attention<T> attention;
  QueryChunk chunk;
  Pass<A> pass;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t head = chunk.first_head + row / chunk.queries;
    const int64_t query = chunk.first_query + row % chunk.queries;
    const bool* const padding =
        attention.padding != nullptr ? attention.padding + head / attention.q.per_sample * attention.keys : nullptr;
    pass(team, row,
         {attention.scale, attention.back.value(head, query), attention.front.value(head, query), padding,
          attention.hide_diagonal});
  }
};

}  // namespace tessera::kernel
