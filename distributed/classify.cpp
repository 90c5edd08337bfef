#include <tessera/distributed/classify.h>

namespace tessera {
namespace {

void require_own_range(const ClassShard& shard, const Group& group) {
  if (shard.classes == 0) return;
  const ClassRange own = class_range(shard.classes, group.size(), group.rank());
  require(shard.first == own.first && shard.weight.size(0) == own.count,
          "classify: rank {} of {} holds {} of {} classes from {} on, but got {} from {} on", group.rank(),
          group.size(), own.count, shard.classes, own.first, shard.weight, shard.first);
}

}  // namespace

Classification distributed_classify(const Tensor& features, const Tensor& labels, const ClassShard& shard,
                                    const HeadOptions& options, const Group& group) {
  require_own_range(shard, group);
  const ShardLoss result = shard_loss(features, labels, shard, options);
  return {result.loss, result.sample_losses, result.correct, result.counted};
}

TopK distributed_predict(const Tensor& features, int64_t k, const ClassShard& shard, const HeadOptions& options,
                         const Group& group) {
  require_own_range(shard, group);
  return shard_topk(features, k, shard, options);
}

}  // namespace tessera
