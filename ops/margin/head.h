// The classifier head over one shard of the classes: logits, margin, softmax and cross-entropy as one operator that
// never holds more than its workspace, however many classes there are.
#pragma once

#include <functional>

#include <tessera/core/tensor.h>
#include <tessera/ops/margin/options.h>
#include <tessera/ops/reduce/topk.h>

namespace tessera {

/// Consecutive classes out of a larger set.
struct ClassShard {
  Tensor weight;  ///< [rows, D]. Its type is the head's precision, unless there is a compute copy.
  Tensor bias;    ///< [rows]; optional, and for `fc` only.
  /// Optional, beside a float32 weight: its rows in bfloat16, for `arcface` normalised first.
  Tensor compute_copy;
  int64_t first = 0;    ///< The class of row 0.
  int64_t classes = 0;  ///< In all shards; 0 means that this one has them all.
};

struct ShardLoss {
  /// The mean over the valid labels, or 0. Its gradient for the features is this shard's share of the whole.
  Tensor loss;
  Tensor sample_losses;  ///< [B]; 0 where the label is ignored.
  Tensor correct;        ///< One int64: samples whose label has the best logit, without the margin.
  Tensor counted;        ///< One int64: valid labels.
};

/// The loss of `features` [B, D] with int64 `labels` [B], which are the same for every shard. `gather` joins every
/// shard's [1, ...] statistics along axis 0; without it this is the only shard.
ShardLoss shard_loss(const Tensor& features, const Tensor& labels, const ClassShard& shard, const HeadOptions& options,
                     const std::function<Tensor(const Tensor&)>& gather = {});

/// The `k` best classes of the shard for each sample, or all if it has fewer: logits without a margin, and classes.
TopK shard_topk(const Tensor& features, int64_t k, const ClassShard& shard, const HeadOptions& options);

}  // namespace tessera
