#pragma once

#include <string_view>

#include <tessera/core/error.h>

namespace tessera {

inline void require_queries_among_keys(std::string_view operation, int64_t queries, int64_t keys, int64_t offset) {
  require(offset >= 0 && offset <= keys - queries, "{}: {} queries from position {} do not lie among {} keys",
          operation, queries, offset, keys);
  require(keys <= 1 << 30, "{}: a row has {} keys, but may have at most 2^30", operation, keys);
}

}  // namespace tessera
