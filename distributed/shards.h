#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// The consecutive classes that one rank holds.
struct ClassRange {
  int64_t first = 0;
  int64_t count = 0;
};

/// Splits `classes` over `ranks` so that sizes differ by at most one; the lower ranks have the larger shards.
ClassRange class_range(int64_t classes, int64_t ranks, int64_t rank);

/// Each int64 label's row in the shard of `rank`, or else `ignore`. A label that is neither `ignore` nor a class is an
/// error that names it.
Tensor shard_index(const Tensor& labels, int64_t classes, int64_t ranks, int64_t rank, int64_t ignore = -1);

}  // namespace tessera
