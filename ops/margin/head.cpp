// The pass that sums the exponentials E also multiplies them with the class rows, as flash attention does with its
// values. That "mixture" is the features' gradient up to a factor per sample, so the backward pass reads no class
// rows but the labels', and leaves the weight's gradient as factors for the optimiser.
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/margin/gradient.h>
#include <tessera/ops/margin/head.h>
#include <tessera/ops/margin/sample_kernels.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/search/shortlist.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

enum Input { features_input, weight_input, bias_input };

/// What the forward pass leaves for the backward pass.
struct HeadGradient {
  std::shared_ptr<Scores> scores;
  Tensor results;
  Tensor counted;
  Tensor mixture;

  void operator()(Backward& b) const {
    const ClassRows& rows = scores->rows();
    if (rows.smooths_by_floor()) scores->smooth(results, mixture);
    const auto of_samples = [&] { return empty({scores->samples()}, rows.wide()); };
    const ScoreGradients of{of_samples(), of_samples(), rows.smooths_by_sum() ? of_samples() : Tensor{}};
    dispatch_floating(rows.shard().weight.dtype(), [&]<class S>() {
      using A = Wide<S>;
      kernel::for_each_row(
          rows.wide().device, {scores->samples(), rows.width()},
          kernel::SampleGradients<S>{b.grad(0).data<A>(), counted.data<int64_t>(), b.saved(0).data<int64_t>(),
                                     scores->label_rows().data<int64_t>(),
                                     static_cast<const kernel::SampleResult*>(results.raw()),
                                     scores->shifts().data<A>(), rows.scale(), rows.shard().weight.data<S>(),
                                     rows.map({}), rows.width(), rows.unit(), scores->row_sum().data<A>(),
                                     mixture.data<A>(), of.others.data<A>(), of.label.data<A>(), of.all.data<A>()});
    });
    if (b.needs(features_input)) b.give(features_input, slice(mixture, 0, 0, scores->samples()));
    const auto of_bias = b.needs(bias_input) ? bias_gradient(scores, of) : nullptr;
    if (b.needs(weight_input))
      b.give(weight_input, std::make_shared<ProductGradient>(scores, scores->features(), of, of_bias));
    if (of_bias != nullptr) b.give(bias_input, of_bias);
  }
};

/// One of the tensors of `SampleMargins`, in float64.
Tensor checked_margin(const ClassRows& rows, std::string_view name, const Tensor& values, const Shape& shape) {
  if (!values.defined()) return {};
  require(rows.unit(), "{}: takes no margins", rows.name());
  require_floating(rows.name(), values);
  require_exactly(rows.name(), name, values, shape, {values.dtype(), rows.wide().device});
  return values.detach().to(DType::float64).contiguous();
}

/// The logits of a chunk's classes, [B, classes], from prepared features in the narrow type.
Tensor chunk_logits(const ClassRows& rows, const Tensor& x, Chunk chunk) {
  const int64_t centres = rows.centres();
  Tensor scores = empty({x.size(0), chunk.size()}, rows.wide());
  multiply_into({scores}, x, transpose(rows.operand(chunk)));
  if (centres > 1) scores = max(reshape(scores, {x.size(0), chunk.size() / centres, centres}), {2});
  const Tensor& bias = rows.shard().bias;
  return bias.defined() ? scores + slice(bias, 0, chunk.begin / centres, chunk.end / centres) : scores * rows.scale();
}

/// Offers the rows without storing their scores, if that is faster, and says whether it has. It reads them where they
/// lie, so its pieces can be far longer than chunks.
bool offer_screened(Shortlist& list, const ClassRows& rows, const Tensor& x, int64_t k) {
  const Tensor factors = rows.inverse_lengths();
  const bool in_place = rows.shard().compute_copy.defined() || (!rows.unit() && rows.options().precision);
  if (!rows.suits_hopper() || !in_place) return false;
  const int64_t pieces = kernel::divide_up(rows.count(), 4 << 20);
  std::vector<Candidates> all;
  for (const Chunk piece : cut_into_chunks(rows.count(), kernel::divide_up(rows.count(), pieces))) {
    all.push_back({factors.defined() ? rows.weights(piece) : rows.operand(piece), piece.of(factors),
                   piece.of(rows.shard().bias)});
  }
  if (!repays_screening(x, all.back(), k)) return false;
  const int64_t workspace = rows.options().workspace > 0 ? rows.options().workspace : 1 << 30;
  for (const Candidates& some : all) list.offer_best(screen_products(x, some, k, workspace), some.rows.size(0));
  return true;
}

}  // namespace

ShardLoss shard_loss(const Tensor& features, const Tensor& labels, const ClassShard& shard, const HeadOptions& options,
                     const ShardContext& context) {
  const Tensor targets = labels.contiguous();
  const ClassRows rows(features, shard, options, targets, context.sampling);
  const int64_t samples = features.size(0);
  const Device device = features.device();
  const Tensor margins = checked_margin(rows, "the margins", context.margins.margin, {samples});
  const Tensor cos_margins = checked_margin(rows, "the cosine margins", context.margins.cos_margin, {samples});
  const Tensor share = checked_margin(rows, "the margins' share", context.margins.share, {});
  const Tensor x = rows.prepare(features);
  const std::vector inputs{x, rows.shard().weight, rows.shard().bias};

  const auto scores = std::make_shared<Scores>(rows.detached(), x, targets, any_requires_grad(inputs));
  const Tensor mixture = any_requires_grad({x}) ? empty({scores->columns(), rows.width()}, rows.wide()) : Tensor{};
  const Tensor own = scores->measure(rows.smooths_by_floor() ? Tensor{} : mixture);
  const Tensor all = context.gather ? context.gather(own).contiguous() : own;
  require_exactly(rows.name(), "what `gather` returns", all, {all.size(0), samples, own.size(2)}, own.options());

  const Tensor losses = empty({samples}, rows.wide());
  const Tensor correct = empty({samples}, {DType::boolean, device});
  const Tensor results = empty({samples, sizeof(kernel::SampleResult) / sizeof(double)}, own.options());
  dispatch_wide(x.dtype(), [&]<class A>() {
    kernel::for_each_index(
        device, samples,
        kernel::FinishSamples<A>{static_cast<const kernel::SampleStatistics*>(all.raw()), all.size(0), samples,
                                 targets.data<int64_t>(), options, margins.data<double>(), cos_margins.data<double>(),
                                 share.data<double>(), losses.data<A>(), correct.data<bool>(),
                                 static_cast<kernel::SampleResult*>(results.raw())});
  });
  const Tensor counted = sum(targets >= 0);
  const Tensor loss = sum(losses) / maximum(counted, 1).to(x.dtype());
  record({loss}, inputs, {targets, x, rows.shard().weight, rows.shard().bias, shard.compute_copy, counted},
         HeadGradient{scores, results, counted, mixture});
  const auto field = [&](size_t offset) {
    return results.as_strided({samples}, {results.size(1)}, offset / sizeof(double)).to(x.dtype());
  };
  return {loss,
          losses,
          sum(correct),
          counted,
          field(offsetof(kernel::SampleResult, label_logit)),
          field(offsetof(kernel::SampleResult, log_normaliser))};
}

Tensor shard_logits(const Tensor& features, const ClassShard& shard, const HeadOptions& options) {
  const NoGrad no_grad;
  const ClassRows rows(features, shard, options);
  const Tensor x = rows.prepare(features).to(rows.narrow().dtype);
  Tensor logits = empty({x.size(0), rows.slots()}, rows.wide());
  for (const Chunk chunk : rows.chunks()) {
    store({slice(logits, 1, chunk.begin / rows.centres(), chunk.end / rows.centres())}, chunk_logits(rows, x, chunk));
  }
  return logits;
}

TopK shard_topk(const Tensor& features, int64_t k, const ClassShard& shard, const HeadOptions& options) {
  const NoGrad no_grad;
  const ClassRows rows(features, shard, options);
  require(k >= 0, "{}: cannot take the best {} classes", rows.name(), k);
  const Tensor x = rows.prepare(features).to(rows.narrow().dtype);
  // A scale changes no order, so without sub-centres the products can be ranked.
  const bool plain = rows.centres() == 1;
  Shortlist list(x.size(0), rows.slots(), std::min(k, rows.slots()), rows.wide());
  if (!plain || !offer_screened(list, rows, x, k)) {
    for (const Chunk chunk : rows.chunks()) {
      if (plain) {
        const Candidates some{.rows = rows.operand(chunk), .offsets = chunk.of(rows.shard().bias)};
        list.offer_products(x, some, /*workspace=*/INT64_MAX);  // the chunks are cut to fit
      } else {
        list.offer(chunk_logits(rows, x, chunk));
      }
    }
  }
  const TopK best = std::move(list).take();
  return {plain ? best.values * rows.scale() : best.values, best.indices + static_cast<double>(shard.first)};
}

}  // namespace tessera
