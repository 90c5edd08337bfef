#pragma once

#include <cstdint>

namespace tessera {

/// The consecutive classes that one rank holds.
struct ClassRange {
  int64_t first = 0;
  int64_t count = 0;
};

/// Splits `classes` over `ranks` so that sizes differ by at most one; the lower ranks have the larger shards.
ClassRange class_range(int64_t classes, int64_t ranks, int64_t rank);

}  // namespace tessera
