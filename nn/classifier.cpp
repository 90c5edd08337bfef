#include <algorithm>
#include <cmath>

#include <tessera/core/copy.h>
#include <tessera/core/random.h>
#include <tessera/nn/classifier.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

constexpr char length_mean[] = "length_mean";
constexpr char length_std[] = "length_std";

double first_deviation(const ClassifierOptions& options) {
  const double xavier = std::sqrt(2 / static_cast<double>(options.features + options.classes));
  return options.init_std.value_or(options.head.kind == HeadKind::fc ? xavier : std::max(xavier, 0.01));
}

}  // namespace

bool is_margin_statistic(std::string_view name) {
  name.remove_prefix(name.rfind('.') + 1);
  return name == length_mean || name == length_std;
}

DistributedClassifier::DistributedClassifier(ClassifierOptions options, Group group)
    : options_(std::move(options)),
      group_(std::move(group)),
      range_(class_range(options_.classes, group_.size(), group_.rank())) {
  const ClassifierOptions& o = options_;
  require(o.features > 0, "DistributedClassifier: `features` is {}, but must be positive", o.features);
  require(o.sub_centers > 0, "DistributedClassifier: sub_centers is {}, but must be positive", o.sub_centers);
  require(0 < o.sample_rate && o.sample_rate <= 1, "DistributedClassifier: sample_rate is {}, but must lie in (0, 1]",
          o.sample_rate);
  require(first_deviation(o) >= 0 && std::isfinite(first_deviation(o)),
          "DistributedClassifier: init_std is {}, but must be finite and not negative", first_deviation(o));
  require(o.storage == DType::float32 || o.storage == DType::bfloat16,
          "DistributedClassifier: the storage is {}, but must be float32 or bfloat16", o.storage);
  add_margins();
  add_rows();
  if (o.sample_rate < 1) {
    draws_ = zeros({}, {.dtype = DType::int64});
    add_buffer("draws", draws_);
  }
  to(o.compute);
}

void DistributedClassifier::add_rows() {
  const int64_t width = options_.features;
  const int64_t centres = options_.sub_centers;
  const bool narrow = options_.storage == DType::bfloat16;
  const TensorOptions full{wide(options_.compute.dtype), options_.compute.device};
  const Tensor rows = empty(centres > 1 ? Shape{range_.count, centres, width} : Shape{range_.count, width},
                            {narrow ? DType::bfloat16 : full.dtype, full.device});
  if (options_.initializer) {
    options_.initializer(rows, range_.first);
  } else {
    fill_normal(rows, first_deviation(options_), {.seed = options_.seed, .purpose = purpose("class rows")},
                range_.first * centres * width);
  }

  const bool fc = options_.head.kind == HeadKind::fc;
  const ComputeCopy copy = fc ? ComputeCopy::rounded : ComputeCopy::unit_rows;
  weight_ = add_parameter("weight", rows, {.copy = copy, .sharded = true, .stored_in_bfloat16 = narrow});
  if (fc && options_.use_bias) {
    bias_ = add_parameter("bias", zeros({range_.count}, full), {.copy = ComputeCopy::none, .sharded = true});
  }
  for (const Parameter& parameter : parameters()) parameter.set_origin({group_, range_.first, options_.seed});
}

void DistributedClassifier::add_margins() {
  const Tensor& of_classes = options_.class_margins;
  if (options_.head.kind == HeadKind::fc) {
    return require(!options_.adaface && !of_classes.defined(), "DistributedClassifier: `fc` has no margins");
  }
  margin_share_ = ones({}, {.dtype = DType::float64});
  add_unsaved_buffer(margin_share_);
  if (options_.adaface) {
    add_buffer(length_mean, lengths_.mean);
    add_buffer(length_std, lengths_.deviation);
  }
  if (of_classes.defined()) {
    require(of_classes.shape() == Shape{options_.classes} && is_floating(of_classes.dtype()),
            "DistributedClassifier: class_margins needs a number for each of {} classes, but is {}", options_.classes,
            of_classes);
    class_margins_ = of_classes.detach().to(wide(options_.compute.dtype));
    add_unsaved_buffer(class_margins_);
  }
}

void DistributedClassifier::set_margin_share(double share) const {
  require(margin_share_.defined(), "set_margin_share: {} has no margins", describe());
  require(0 <= share && share <= 1, "set_margin_share: the share is {}, but must lie in [0, 1]", share);
  margin_share_.fill(share);
}

SampleMargins DistributedClassifier::margins_of(const Tensor& features, const Tensor& labels,
                                                const HeadOptions& head) const {
  Tensor margin;
  if (class_margins_.defined()) {  // a label that is no class is left for the loss to name
    margin = index_select(class_margins_, 0, minimum(maximum(labels, 0), static_cast<double>(options_.classes - 1)));
  }
  if (!options_.adaface) return {.margin = margin, .share = margin_share_};

  if (training()) lengths_.observe(features, labels);
  if (!margin.defined()) margin = full({}, head.margin, features.options());
  const SampleMargins adapted = lengths_.margins(features, margin);
  return {adapted.margin, adapted.cos_margin + head.cos_margin, margin_share_};
}

ClassShard DistributedClassifier::shard(bool use_bias) const {
  return {weight_.value(), use_bias ? bias_.value() : Tensor{}, weight_.compute_copy(), range_.first, options_.classes};
}

HeadOptions DistributedClassifier::completed(HeadOptions head) const {
  head.workspace = options_.head.workspace;
  head.hopper_kernels = options_.head.hopper_kernels;
  if (options_.adaface) head.angle_clearance = adaface_clearance;
  if (weight_.options().stored_in_bfloat16) head.precision = compute_options().dtype;
  return head;
}

Classification DistributedClassifier::run(const Tensor& features, const Tensor& labels, const ClassShard& shard,
                                          HeadOptions head, ShardOutputs outputs, const SampleMargins& given) const {
  require(head.kind == options_.head.kind,
          "{} cannot serve the other head: its kind is set by head.kind when it is made", describe());
  const auto margins = [&](const Tensor& all_features, const Tensor& all_labels) {
    SampleMargins all = margins_of(all_features, all_labels, head);
    if (given.margin.defined()) all.margin = group_.all_gather(given.margin.detach());
    if (given.cos_margin.defined()) all.cos_margin = group_.all_gather(given.cos_margin.detach());
    if (given.share.defined()) all.share = given.share;
    return all;
  };
  const bool samples = draws_.defined() && training();
  const Sampling sampling = samples ? Sampling{options_.sample_rate, options_.seed, draws_} : Sampling{};
  Classification result =
      distributed_classify(features, labels, shard, completed(head), group_, {sampling, outputs, margins});
  if (samples) store({draws_, true}, ones({}, draws_.options()));
  return result;
}

Classification DistributedClassifier::classify(const Tensor& features, const Tensor& labels,
                                               ShardOutputs outputs) const {
  return run(features, labels, shard(), options_.head, outputs);
}

Classification DistributedClassifier::classify_with_margins(const Tensor& features, const Tensor& labels,
                                                            const SampleMargins& margins, ShardOutputs outputs) const {
  return run(features, labels, shard(), options_.head, outputs, margins);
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
  return distributed_predict(features, k, shard(), completed(options_.head), group_);
}

std::string DistributedClassifier::describe() const {
  const std::string_view margin = options_.adaface ? "adaface" : "arcface";
  return text("DistributedClassifier({}, {} => {})", options_.head.kind == HeadKind::fc ? "fc" : margin,
              options_.features, options_.classes);
}

}  // namespace tessera::nn
