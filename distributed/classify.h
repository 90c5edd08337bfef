// Classification over classes that a group's ranks share out, as `class_range` says. Every call is collective, and
// takes this rank's samples, equally many on each rank.
//
// The loss is the global batch's, and the same on every rank. When each rank calls `backward` on it, the shards and
// the features get exactly the gradients that one process would compute.
#pragma once

#include <tessera/distributed/group.h>
#include <tessera/distributed/shards.h>
#include <tessera/ops/margin/head.h>
#include <tessera/ops/reduce/topk.h>

namespace tessera {

/// Its tensors are on the device; the floating ones are float32, or float64 for float64 weights. Only `loss` has a
/// gradient.
struct Classification {
  Tensor loss;           ///< The mean over the valid labels of the global batch, or 0 if there are none.
  Tensor sample_losses;  ///< For this rank's samples; 0 where the label is ignored.
  Tensor correct;        ///< One int64: the samples of the global batch whose label alone scores best, without margin.
  Tensor counted;        ///< One int64: the valid labels of the global batch.

  Tensor shard_logit;     ///< On request: [global batch, shard_dim], with the margin.
  Tensor shard_prob;      ///< On request: the same shape.
  Tensor shard_label;     ///< For the global batch: each label's row in this shard, or -1.
  int64_t shard_dim = 0;  ///< The classes of this shard.
};

/// The results that take memory, and so are made only when asked for.
struct ShardOutputs {
  bool logit = false;
  bool prob = false;
};

struct ClassifyRequest {
  Sampling sampling;
  ShardOutputs outputs;
  /// Optional. Gives the margins of the global batch, from its features and its labels.
  std::function<SampleMargins(const Tensor& features, const Tensor& labels)> margins;
};

/// Softmax cross-entropy of `features` [b, ...] with int64 `labels` [b], of which -1 is ignored.
Classification distributed_classify(const Tensor& features, const Tensor& labels, const ClassShard& shard,
                                    const HeadOptions& options, const Group& group = {},
                                    const ClassifyRequest& request = {});

/// The `k` best classes of each of this rank's samples, without a margin.
TopK distributed_predict(const Tensor& features, int64_t k, const ClassShard& shard, const HeadOptions& options,
                         const Group& group = {});

struct FcOptions {
  bool use_bias = true;
  double label_smoothing = 0;
  ShardOutputs outputs;
};

/// See `HeadOptions`.
struct ArcMarginOptions {
  double margin = 0.5;
  double scale = 64;
  double cos_margin = 0;
  bool monotonic = true;
  double label_smoothing = 0;
  ShardOutputs outputs;
};

HeadOptions head_options(const FcOptions& options);
HeadOptions head_options(const ArcMarginOptions& options);

/// The two heads over this rank's rows, `weight` [rows, D], out of `classes` in all. `bias` may be undefined.
Classification distributed_fc_classify(const Tensor& features, const Tensor& labels, const Tensor& weight,
                                       const Tensor& bias, int64_t classes, const Group& group,
                                       const FcOptions& options = {});
Classification distributed_arcmargin_classify(const Tensor& features, const Tensor& labels, const Tensor& weight,
                                              int64_t classes, const Group& group,
                                              const ArcMarginOptions& options = {});

/// The loss and `shard_prob` for logits that the caller made: `shard_logit` [global batch, this rank's classes], and
/// `shard_label` from `shard_index`. Here `sample_losses` covers the global batch.
Classification softmax_with_cross_entropy(const Tensor& shard_logit, const Tensor& shard_label, const Group& group);

}  // namespace tessera
