#include <algorithm>

#include <tessera/core/error.h>
#include <tessera/distributed/shards.h>

namespace tessera {

ClassRange class_range(int64_t classes, int64_t ranks, int64_t rank) {
  require(0 <= rank && rank < ranks, "there is no rank {} among {}", rank, ranks);
  require(classes >= ranks, "{} classes cannot be split over {} ranks: each rank needs at least one", classes, ranks);
  const int64_t larger = classes % ranks;
  return {.first = classes / ranks * rank + std::min(rank, larger), .count = classes / ranks + (rank < larger ? 1 : 0)};
}

}  // namespace tessera
