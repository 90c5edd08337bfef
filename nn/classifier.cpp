#include <cmath>

#include <tessera/core/copy.h>
#include <tessera/core/random.h>
#include <tessera/nn/classifier.h>

namespace tessera::nn {

DistributedClassifier::DistributedClassifier(ClassifierOptions options, Group group)
    : options_(std::move(options)),
      group_(std::move(group)),
      range_(class_range(options_.classes, group_.size(), group_.rank())) {
  const int64_t width = options_.features;
  require(width > 0, "DistributedClassifier: `features` is {}, but must be positive", width);
  const int64_t centres = options_.sub_centers;
  require(centres > 0, "DistributedClassifier: sub_centers is {}, but must be positive", centres);
  require(0 < options_.sample_rate && options_.sample_rate <= 1,
          "DistributedClassifier: sample_rate is {}, but must lie in (0, 1]", options_.sample_rate);
  const TensorOptions full{wide(options_.compute.dtype), options_.compute.device};
  const Tensor rows = empty(centres > 1 ? Shape{range_.count, centres, width} : Shape{range_.count, width}, full);
  if (options_.initializer) {
    options_.initializer(rows, range_.first);
  } else {
    fill_normal(rows, std::sqrt(2 / static_cast<double>(width + options_.classes)),
                {.seed = options_.seed, .purpose = purpose("class rows")}, range_.first * centres * width);
  }

  const bool fc = options_.head.kind == HeadKind::fc;
  weight_ =
      add_parameter("weight", rows, {.copy = fc ? ComputeCopy::rounded : ComputeCopy::unit_rows, .sharded = true});
  if (fc && options_.use_bias) {
    bias_ = add_parameter("bias", zeros({range_.count}, full), {.copy = ComputeCopy::none, .sharded = true});
  }
  if (options_.sample_rate < 1) {
    draws_ = zeros({}, {.dtype = DType::int64});
    add_buffer("draws", draws_);
  }
  to(options_.compute);
}

ClassShard DistributedClassifier::shard(bool use_bias) const {
  return {weight_.value(), use_bias ? bias_.value() : Tensor{}, weight_.compute_copy(), range_.first, options_.classes};
}

Classification DistributedClassifier::run(const Tensor& features, const Tensor& labels, const ClassShard& shard,
                                          HeadOptions head, ShardOutputs outputs) const {
  require(head.kind == options_.head.kind,
          "{} cannot serve the other head: its kind is set by head.kind when it is made", describe());
  // A call sets the loss. How that is computed stays the classifier's choice.
  head.workspace = options_.head.workspace;
  head.hopper_kernels = options_.head.hopper_kernels;
  const bool samples = draws_.defined() && training();
  const Sampling sampling = samples ? Sampling{options_.sample_rate, options_.seed, draws_} : Sampling{};
  Classification result = distributed_classify(features, labels, shard, head, group_, {sampling, outputs});
  if (samples) store({draws_, true}, ones({}, draws_.options()));
  return result;
}

Classification DistributedClassifier::classify(const Tensor& features, const Tensor& labels,
                                               ShardOutputs outputs) const {
  return run(features, labels, shard(), options_.head, outputs);
}

Classification DistributedClassifier::fc_classify(const Tensor& features, const Tensor& labels,
                                                  const FcOptions& options) const {
  return run(features, labels, shard(options.use_bias), head_options(options), options.outputs);
}

Classification DistributedClassifier::arcmargin_classify(const Tensor& features, const Tensor& labels,
                                                         const ArcMarginOptions& options) const {
  return run(features, labels, shard(), head_options(options), options.outputs);
}

TopK DistributedClassifier::predict(const Tensor& features, int64_t k) const {
  return distributed_predict(features, k, shard(), options_.head, group_);
}

std::string DistributedClassifier::describe() const {
  return text("DistributedClassifier({}, {} => {})", options_.head.kind == HeadKind::fc ? "fc" : "arcface",
              options_.features, options_.classes);
}

}  // namespace tessera::nn
