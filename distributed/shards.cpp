#include <algorithm>

#include <tessera/core/kernel/launch.h>
#include <tessera/distributed/shards.h>
#include <tessera/distributed/shards_kernels.h>

namespace tessera {

ClassRange class_range(int64_t classes, int64_t ranks, int64_t rank) {
  require(0 <= rank && rank < ranks, "there is no rank {} among {}", rank, ranks);
  require(classes >= ranks, "{} classes cannot be split over {} ranks: each rank needs at least one", classes, ranks);
  const int64_t larger = classes % ranks;
  return {.first = classes / ranks * rank + std::min(rank, larger), .count = classes / ranks + (rank < larger ? 1 : 0)};
}

Tensor shard_index(const Tensor& labels, int64_t classes, int64_t ranks, int64_t rank, int64_t ignore) {
  require(labels.defined() && labels.dtype() == DType::int64, "shard_index: needs int64 labels, but got {}", labels);
  const ClassRange own = class_range(classes, ranks, rank);
  const Tensor dense = labels.contiguous();
  Tensor rows = empty(dense.shape(), dense.options());
  const auto in_range = kernel::range_check(dense.device(), classes, "the label {} is neither ignored nor in [0, {})");
  kernel::for_each_index(
      dense.device(), dense.numel(),
      kernel::ShardIndex{rows.data<int64_t>(), dense.data<int64_t>(), own.first, own.count, ignore, in_range});
  return rows;
}

}  // namespace tessera
