#pragma once

#include <tessera/distributed/group.h>
#include <tessera/distributed/shards.h>
#include <tessera/ops/margin/head.h>
#include <tessera/ops/reduce/topk.h>

namespace tessera {

/// Its tensors are on the device; the floating ones are float32, or float64 for float64 weights.
struct Classification {
  Tensor loss;           ///< The mean over the valid labels of the global batch, or 0 if there are none.
  Tensor sample_losses;  ///< [B], for this rank's samples; 0 where the label is ignored. It has no gradient.
  Tensor correct;        ///< One int64: the samples of the global batch whose label scores best, without the margin.
  Tensor counted;        ///< One int64: the valid labels of the global batch.
};

/// Softmax cross-entropy of `features` [B, D] against the classes that `group`'s shards hold between them.
Classification distributed_classify(const Tensor& features, const Tensor& labels, const ClassShard& shard,
                                    const HeadOptions& options, const Group& group = {});

/// The `k` best classes of each sample over all shards, without a margin.
TopK distributed_predict(const Tensor& features, int64_t k, const ClassShard& shard, const HeadOptions& options,
                         const Group& group = {});

}  // namespace tessera
