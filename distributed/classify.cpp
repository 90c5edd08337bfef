#include <limits>

#include <tessera/distributed/classify.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/ops.h>

namespace tessera {
namespace {

/// `shard`, with the classes filled in, once it is known to be this rank's.
ClassShard checked(ClassShard shard, const Group& group) {
  require(shard.weight.defined() && shard.weight.rank() > 0, "classify: the weight needs rows, but is {}",
          shard.weight);
  if (shard.classes == 0) shard.classes = shard.weight.size(0);
  const ClassRange own = class_range(shard.classes, group.size(), group.rank());
  require(shard.first == own.first && shard.weight.size(0) == own.count,
          "classify: rank {} of {} holds {} of {} classes from {} on, but got {} from {} on", group.rank(),
          group.size(), own.count, shard.classes, own.first, shard.weight, shard.first);
  return shard;
}

/// In float32 at least, so that the shards' shares of their gradient are summed before they are rounded.
Tensor gather_features(const Tensor& features, const Group& group) {
  require_floating("classify", features);
  return group.all_gather(features.to(wide(features.dtype())));
}

Tensor own_rows(const Tensor& global, const Group& group) {
  const int64_t rows = global.size(0) / group.size();
  return slice(global, 0, group.rank() * rows, (group.rank() + 1) * rows);
}

Tensor at_labels(const Tensor& shard_label, int64_t shard_dim) {
  return unsqueeze(shard_label, 1) == arange(shard_dim, shard_label.device());
}

ClassShard own_shard(const Tensor& weight, const Tensor& bias, int64_t classes, const Group& group) {
  return {.weight = weight,
          .bias = bias,
          .first = class_range(classes, group.size(), group.rank()).first,
          .classes = classes};
}

}  // namespace

Classification distributed_classify(const Tensor& features, const Tensor& labels, const ClassShard& shard,
                                    const HeadOptions& options, const Group& group, const ClassifyRequest& request) {
  const bool wants_matrix = request.outputs.logit || request.outputs.prob;
  require(!wants_matrix || request.sampling.rate == 1, "classify: shard_logit and shard_prob need a sample_rate of 1");
  const ClassShard own = checked(shard, group);
  const Tensor all_features = gather_features(features, group);
  const Tensor all_labels = group.all_gather(labels);
  const auto gather = [&](const Tensor& statistics) { return group.all_gather(statistics); };
  const SampleMargins margins = request.margins ? request.margins(all_features.detach(), all_labels) : SampleMargins{};
  const ShardLoss found = shard_loss(all_features, all_labels, own, options, {gather, request.sampling, margins});

  Classification result{found.loss, own_rows(found.sample_losses, group), found.correct, found.counted};
  result.shard_label = shard_index(all_labels, own.classes, group.size(), group.rank());
  result.shard_dim = own.weight.size(0);
  if (!wants_matrix) return result;
  const Tensor logits = where(at_labels(result.shard_label, result.shard_dim), unsqueeze(found.label_logits, 1),
                              shard_logits(all_features, own, options));
  if (request.outputs.logit) result.shard_logit = logits;
  if (request.outputs.prob) result.shard_prob = exp(logits - unsqueeze(found.log_normalisers, 1));
  return result;
}

TopK distributed_predict(const Tensor& features, int64_t k, const ClassShard& shard, const HeadOptions& options,
                         const Group& group) {
  const NoGrad no_grad;
  const ClassShard own = checked(shard, group);
  require(0 <= k && k <= own.classes, "predict: cannot take the best {} of {} classes", k, own.classes);
  const TopK best = shard_topk(gather_features(features, group), k, own, options);

  // Each shard's best, made up to k, go to the rank that has the sample: it alone adds something that is not zero.
  const auto candidates = [&](const Tensor& found, double filler) {
    const Tensor all = zeros({found.size(0), group.size() * k}, found.options());
    const Tensor own_columns = slice(all, 1, group.rank() * k, (group.rank() + 1) * k);
    own_columns.fill(filler);
    slice(own_columns, 1, 0, found.size(1)).copy_from(found);
    return group.reduce_scatter(all);
  };
  const TopK merged = topk(candidates(best.values, -std::numeric_limits<double>::infinity()), k);
  return {merged.values, gather(candidates(best.indices, -1), 1, merged.indices)};
}

HeadOptions head_options(const FcOptions& options) {
  return {.kind = HeadKind::fc, .label_smoothing = options.label_smoothing};
}

HeadOptions head_options(const ArcMarginOptions& options) {
  return {.margin = options.margin,
          .cos_margin = options.cos_margin,
          .scale = options.scale,
          .monotonic = options.monotonic,
          .label_smoothing = options.label_smoothing};
}

Classification distributed_fc_classify(const Tensor& features, const Tensor& labels, const Tensor& weight,
                                       const Tensor& bias, int64_t classes, const Group& group,
                                       const FcOptions& options) {
  return distributed_classify(features, labels, own_shard(weight, options.use_bias ? bias : Tensor{}, classes, group),
                              head_options(options), group, {.outputs = options.outputs});
}

Classification distributed_arcmargin_classify(const Tensor& features, const Tensor& labels, const Tensor& weight,
                                              int64_t classes, const Group& group, const ArcMarginOptions& options) {
  return distributed_classify(features, labels, own_shard(weight, {}, classes, group), head_options(options), group,
                              {.outputs = options.outputs});
}

Classification softmax_with_cross_entropy(const Tensor& shard_logit, const Tensor& shard_label, const Group& group) {
  constexpr std::string_view name = "softmax_with_cross_entropy";
  require_floating(name, shard_logit);
  require_rank(name, "shard_logit", shard_logit, 2);
  require_exactly(name, "shard_label", shard_label, {shard_logit.size(0)}, {DType::int64, shard_logit.device()});
  const int64_t shard_dim = shard_logit.size(1);
  const Tensor logits = shard_logit.detach().to(wide(shard_logit.dtype()));
  const Tensor at_label = at_labels(shard_index(shard_label, shard_dim, 1, 0), shard_dim);

  const Tensor shifted = logits - group.all_reduce(max(logits, {1}, true), ReduceOp::max);
  const Tensor powers = exp(shifted);
  const Tensor sums = group.all_reduce(
      concatenate({sum(powers, {1}, true), sum(where(at_label, shifted, 0), {1}, true),
                   sum(at_label, {1}, true).to(logits.dtype()), sum(shifted == 0, {1}, true).to(logits.dtype())},
                  1));
  const Tensor total = slice(sums, 1, 0, 1);
  const Tensor label_logit = slice(sums, 1, 1, 2);
  const Tensor valid = slice(sums, 1, 2, 3) > 0;
  const Tensor has_one_best = slice(sums, 1, 3, 4) == 1;

  Classification result{.sample_losses = squeeze(where(valid, log(total) - label_logit, 0), 1),
                        .correct = sum(valid & has_one_best & (label_logit == 0)),
                        .counted = sum(valid),
                        .shard_logit = shard_logit.detach(),
                        .shard_prob = powers / total,
                        .shard_label = shard_label,
                        .shard_dim = shard_dim};
  const Tensor divisor = maximum(result.counted, 1).to(logits.dtype());
  result.loss = sum(result.sample_losses) / divisor;
  record({result.loss}, {shard_logit}, {result.shard_prob}, [=](Backward& b) {
    b.give(0, where(valid, (b.saved(0) - at_label.to(divisor.dtype())) * (b.grad(0) / divisor), 0));
  });
  return result;
}

}  // namespace tessera
