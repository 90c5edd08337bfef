#pragma once

#include <functional>
#include <optional>

#include <tessera/distributed/classify.h>
#include <tessera/nn/margins.h>
#include <tessera/nn/module.h>

namespace tessera::nn {

struct ClassifierOptions {
  int64_t classes = 0;
  int64_t features = 0;
  HeadOptions head;
  bool use_bias = true;  ///< For `fc` only.
  /// Rows per class, of which the closest is scored (Deng et al., 2020). Above 1 the weight is [classes, this, D].
  int64_t sub_centers = 1;
  /// Below 1 this is Partial FC (An et al., 2022): in training mode a call scores only the batch's own classes and this
  /// share of the rest, and the optimiser touches only those. The buffer "draws" counts the calls.
  double sample_rate = 1;
  uint64_t seed = 0;
  /// Fills `rows`, which are the weights of the classes from `first_class` on. Without one they are normal with
  /// the deviation `init_std`, and depend on the seed and the class alone.
  std::function<void(const Tensor& rows, int64_t first_class)> initializer;
  /// The rows are made in place, since millions of them may not fit anywhere else.
  TensorOptions compute;
  /// Unless set, sqrt(2 / (features + classes)), and for `arcface` at least 0.01: a normalised row of length r turns at
  /// a rate of lr / r^2, so the rate would otherwise grow with the class count.
  std::optional<double> init_std;
  /// With bfloat16 the rows and their optimiser state take half the memory, need no compute copy, and are rounded
  /// stochastically. Otherwise they have the type of all masters.
  DType storage = DType::float32;
  /// AdaFace, around `head.margin`. In training mode each call moves the buffers "length_mean" and "length_std".
  bool adaface = false;
  /// Optional: a margin for each of the `classes`, in place of `head.margin`. See `margins_by_class_size`.
  Tensor class_margins;
};

/// Whether a buffer's name is that of AdaFace's statistics, which a network can do without.
bool is_margin_statistic(std::string_view name);

/// A classifier whose rows, one per class, are split over the ranks of a group. Its parameters, "weight" and "bias",
/// are this rank's rows.
class DistributedClassifier : public Module {
 public:
  explicit DistributedClassifier(ClassifierOptions options, Group group = {});

  /// The loss of this rank's features [b, D] with int64 labels [b], of which -1 is ignored, under `options().head`.
  /// Like the next four, it is collective.
  Classification classify(const Tensor& features, const Tensor& labels, ShardOutputs outputs = {}) const;
  /// The same with the caller's `margins` for these b samples. Those that it leaves undefined stay the classifier's.
  Classification classify_with_margins(const Tensor& features, const Tensor& labels, const SampleMargins& margins,
                                       ShardOutputs outputs = {}) const;
  /// The same with settings for this call, such as a margin that grows. The classifier must be of that kind.
  Classification fc_classify(const Tensor& features, const Tensor& labels, const FcOptions& options = {}) const;
  Classification arcmargin_classify(const Tensor& features, const Tensor& labels,
                                    const ArcMarginOptions& options = {}) const;
  /// The `k` best classes of each sample, without a margin: their logits and their int64 numbers, both [B, k].
  TopK predict(const Tensor& features, int64_t k) const;

  /// Multiplies all margins by `share` from now on, for a warm-up. A graph that is replayed sees the change.
  void set_margin_share(double share) const;

  const ClassifierOptions& options() const { return options_; }
  const ClassRange& range() const { return range_; }
  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }
  std::string describe() const override;

 private:
  ClassShard shard(bool use_bias = true) const;
  /// A call sets the loss. How that is computed stays the classifier's choice.
  HeadOptions completed(HeadOptions head) const;
  Classification run(const Tensor& features, const Tensor& labels, const ClassShard& shard, HeadOptions head,
                     ShardOutputs outputs, const SampleMargins& given = {}) const;
  void add_rows();
  void add_margins();
  /// The classifier's own, for the global batch.
  SampleMargins margins_of(const Tensor& features, const Tensor& labels, const HeadOptions& head) const;

  ClassifierOptions options_;
  Group group_;
  ClassRange range_;
  Parameter weight_;
  Parameter bias_;
  Tensor draws_;
  FeatureLengths lengths_;
  Tensor class_margins_;
  Tensor margin_share_;
};

}  // namespace tessera::nn
