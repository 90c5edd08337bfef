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
  /// [rows, D], or [rows, centres, D] for classes that score their closest centre. Its type is the head's precision,
  /// unless there is a compute copy.
  Tensor weight;
  Tensor bias;  ///< [rows]; optional, and for `fc` only.
  /// Optional. Beside a float32 weight: its rows in bfloat16, for `arcface` normalised first. Beside a bfloat16 weight
  /// with a `precision`, for `arcface`: 1 / the length of each row, in float32 and with a last axis of 1.
  Tensor compute_copy;
  int64_t first = 0;    ///< The class of row 0.
  int64_t classes = 0;  ///< In all shards; 0 means that this one has them all.
};

struct ShardLoss {
  /// The mean over the valid labels, or 0. Its gradient for the features is this shard's share of the whole.
  Tensor loss;
  Tensor sample_losses;    ///< [B]; 0 where the label is ignored.
  Tensor correct;          ///< One int64: samples whose label has the best logit, without the margin.
  Tensor counted;          ///< One int64: valid labels.
  Tensor label_logits;     ///< [B], with the margin.
  Tensor log_normalisers;  ///< [B]: the logarithm of the sum of exp(logit) over all shards.
};

/// Partial FC. Below a rate of 1, the classes are cut into blocks of about 1 / rate, and only the batch's own classes
/// and one from each block are scored. The draws depend on the seed, the step and the block, and not on the shards.
struct Sampling {
  double rate = 1;
  uint64_t seed = 0;
  Tensor step;  ///< One int64 on the device.
};

/// Margins that differ between samples or steps. They are floating, on the device, and constants to the gradient.
struct SampleMargins {
  Tensor margin;      ///< [B]; optional, in place of `HeadOptions::margin`. It may be negative.
  Tensor cos_margin;  ///< [B]; optional, likewise.
  Tensor share;       ///< One value that multiplies both margins; optional.
};

struct ShardContext {
  /// Joins every shard's [1, ...] statistics along axis 0. Without it this is the only shard.
  std::function<Tensor(const Tensor&)> gather;
  Sampling sampling;
  SampleMargins margins;
};

/// The loss of `features` [B, D] with int64 `labels` [B], which are the same for every shard.
ShardLoss shard_loss(const Tensor& features, const Tensor& labels, const ClassShard& shard, const HeadOptions& options,
                     const ShardContext& context = {});

/// All the shard's logits, [B, rows], without a margin or a gradient.
Tensor shard_logits(const Tensor& features, const ClassShard& shard, const HeadOptions& options);

/// The `k` best classes of the shard for each sample, or all if it has fewer: logits without a margin, and classes.
TopK shard_topk(const Tensor& features, int64_t k, const ClassShard& shard, const HeadOptions& options);

}  // namespace tessera
