// The head over tensors that PyTorch owns. Python passes named tuples, whose fields are read here by name.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <tessera/core/random.h>
#include <tessera/distributed/shards.h>
#include <tessera/nn/margins.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/margin/head.h>
#include <tessera/ops/margin/update.h>

#include "guest.h"
#include "tape.h"

namespace tessera::python {
namespace {

template <class T>
T field(nb::handle object, const char* name) {
  T value{};
  const nb::object found = object.attr(name);
  require<InputError>(nb::try_cast(found, value), "MarginHead: {} cannot be {}", name, nb::repr(found).c_str());
  return value;
}

ClassShard read_shard(const Guest& guest, nb::handle shard) {
  return {guest.take(shard.attr("weight")), guest.take(shard.attr("bias")), guest.take(shard.attr("compute_copy")),
          field<int64_t>(shard, "first"), field<int64_t>(shard, "classes")};
}

HeadOptions read_options(nb::handle head, nb::handle shard, const Tensor& weight) {
  const auto kind = field<std::string>(head, "kind");
  HeadOptions options{.kind = kind == "fc" ? HeadKind::fc : HeadKind::arcface,
                      .margin = field<double>(head, "margin"),
                      .cos_margin = field<double>(head, "cos_margin"),
                      .scale = field<double>(head, "scale"),
                      .monotonic = field<bool>(head, "monotonic"),
                      .label_smoothing = field<double>(head, "label_smoothing"),
                      .workspace = field<int64_t>(head, "workspace"),
                      .hopper_kernels = field<bool>(head, "hopper_kernels"),
                      .angle_clearance = kind == "adaface" ? nn::adaface_clearance : 0};
  if (weight.dtype() == DType::bfloat16) {
    options.precision = field<bool>(shard, "narrow") ? DType::bfloat16 : DType::float32;
  }
  return options;
}

/// The batch's own margins, but for AdaFace, whose margins lie around those.
SampleMargins read_margins(const Guest& guest, nb::handle head, nb::handle batch, const Tensor& features,
                           const Tensor& labels) {
  SampleMargins margins{guest.take(batch.attr("margin")), guest.take(batch.attr("cos_margin")),
                        guest.take(head.attr("margin_share"))};
  if (field<std::string>(head, "kind") != "adaface") return margins;

  const nn::FeatureLengths lengths{guest.take(head.attr("length_mean")), guest.take(head.attr("length_std"))};
  if (field<bool>(head, "training")) lengths.observe(features, labels);
  const auto or_heads = [&](const Tensor& given, const char* name) {
    return given.defined() ? given : full({}, field<double>(head, name), features.options());
  };
  const SampleMargins adapted = lengths.margins(features, or_heads(margins.margin, "margin"));
  return {adapted.margin, adapted.cos_margin + or_heads(margins.cos_margin, "cos_margin"), margins.share};
}

/// One batch's way through the head: its loss, then the features' gradient, and then the factors for an update.
class HeadPass {
 public:
  /// `needs` is for the features, the weight and the bias.
  nb::tuple forward(nb::handle host, nb::handle head, nb::handle shard, nb::handle batch,
                    const std::vector<bool>& needs) {
    const Guest guest(host);
    shard_ = read_shard(guest, shard);
    if (needs.at(1)) shard_.weight.set_requires_grad();
    if (needs.at(2)) shard_.bias.set_requires_grad();
    const Tensor features = guest.take(batch.attr("features"));
    const Tensor labels = guest.take(batch.attr("labels"));
    tape_.emplace(std::vector{features}, needs);

    ShardContext context{.margins = read_margins(guest, head, batch, features, labels)};
    if (const nb::object gather = batch.attr("gather"); !gather.is_none()) {
      context.gather = [&guest, gather](const Tensor& own) { return guest.take(gather(guest.give(own))); };
    }
    if (const Tensor draws = guest.take(batch.attr("draws")); draws.defined()) {
      context.sampling = {field<double>(head, "sample_rate"), field<uint64_t>(head, "seed"), draws};
    }
    const ShardLoss found = shard_loss(features, labels, shard_, read_options(head, shard, shard_.weight), context);
    tape_->finish({found.loss});
    return nb::make_tuple(guest.give(found.loss), guest.give(found.sample_losses), guest.give(found.correct),
                          guest.give(found.counted.clone()));
  }

  /// Differentiates the loss itself, and returns this shard's share of the features' gradient, if that is needed.
  nb::object backward(nb::handle host) const {
    require_kept();
    const Guest guest(host);
    const std::vector<Tensor> gradients = tape_->backward({ones({}, wide_options(shard_.weight))});
    return guest.give(gradients.empty() ? Tensor{} : gradients.front());
  }

  /// The factors of the weight's gradient or of the bias's, if it has any.
  LeafGradient gradient(bool of_bias) const {
    require_kept();
    const Tensor& leaf = of_bias ? shard_.bias : shard_.weight;
    return leaf.requires_grad() ? leaf_gradient(leaf) : LeafGradient{};
  }

 private:
  void require_kept() const {
    require(tape_.has_value(), "MarginHead: zero_grad has freed this loss's gradient, so compute the loss again");
  }

  ClassShard shard_;
  std::optional<Tape> tape_;
};

UpdateTarget read_target(const Guest& guest, nb::handle head, nb::handle update) {
  using Kind = UpdateRule::Kind;
  const nb::object rule = update.attr("rule");
  const auto kind = field<std::string>(rule, "kind");
  UpdateTarget target{.master = guest.take(update.attr("parameter")),
                      .copy = guest.take(update.attr("compute_copy")),
                      .first = guest.take(update.attr("first_moment")),
                      .second = guest.take(update.attr("second_moment")),
                      .steps = guest.take(update.attr("steps")),
                      .rule = {.kind = kind == "adamw" ? Kind::adamw : (kind == "sgd" ? Kind::sgd : Kind::nesterov),
                               .weight_decay = field<double>(rule, "weight_decay"),
                               .momentum = field<double>(rule, "momentum"),
                               .beta2 = field<double>(rule, "beta2"),
                               .eps = field<double>(rule, "eps")},
                      .unit_copy = field<std::string>(head, "kind") != "fc",
                      .seed = field<uint64_t>(head, "seed"),
                      .first_class = field<int64_t>(head, "first_class")};
  for (const Tensor& array : {target.master, target.first, target.second}) {
    if (!array.defined()) continue;
    require_exactly("MarginHead", "the optimiser's state", array, target.master.shape(), target.master.options());
    require(array.is_contiguous(), "MarginHead: the rows and their optimiser's state must be contiguous");
  }
  require_exactly("MarginHead", "the step", target.steps, {}, {DType::int64, target.master.device()});
  return target;
}

/// Applies the sum of the passes' gradients, each times its weight, unless that is not finite.
void update_rows(nb::handle host, nb::handle head, nb::handle update, const std::vector<const HeadPass*>& passes,
                 const nb::list& weights) {
  const Guest guest(host);
  const UpdateTarget target = read_target(guest, head, update);
  LeafGradient sum;
  for (size_t i = 0; i < passes.size(); ++i) {
    const LeafGradient part = passes[i]->gradient(/*of_bias=*/target.master.rank() == 1);
    if (part.factors.empty()) continue;
    rescale_class_gradient(part, guest.take(weights[i]));
    sum.factors.insert(sum.factors.end(), part.factors.begin(), part.factors.end());
  }
  if (sum.factors.empty()) return;
  require(has_only_class_factors(sum),
          "MarginHead: with a sample_rate below 1, one step cannot join losses of training and of evaluation mode");
  const Tensor failed = (!isfinite(class_gradient_check(sum))).to(DType::int64);
  update_class_rows(target, sum,
                    {.lr = guest.take(update.attr("lr")), .failed_step = failed, .step = target.steps + 1});
}

nb::tuple best_classes(nb::handle host, nb::handle head, nb::handle shard, nb::handle features, int64_t k) {
  const Guest guest(host);
  const ClassShard rows = read_shard(guest, shard);
  const TopK best = shard_topk(guest.take(features), k, rows, read_options(head, shard, rows.weight));
  return nb::make_tuple(guest.give(best.values), guest.give(best.indices));
}

}  // namespace

void bind_head(nb::module_& module) {
  nb::class_<HeadPass>(module, "HeadPass")
      .def(nb::init<>())
      .def("forward", &HeadPass::forward)
      .def("backward", &HeadPass::backward)
      .def("clear", [](HeadPass& pass) { pass = {}; });
  module.def("update_rows", update_rows);
  module.def("best_classes", best_classes);
  module.def("class_range", [](int64_t classes, int64_t ranks, int64_t rank) {
    const ClassRange range = class_range(classes, ranks, rank);
    return nb::make_tuple(range.first, range.count);
  });
  module.def("draw_rows", [](nb::handle host, nb::handle rows, double deviation, uint64_t seed, int64_t first_value) {
    const Guest guest(host);
    fill_normal(guest.take(rows), deviation, {.seed = seed, .purpose = purpose("class rows")}, first_value);
  });
  module.def("write_unit_rows", [](nb::handle host, nb::handle copy, nb::handle weight) {
    const Guest guest(host);
    write_unit_rows(guest.take(copy), guest.take(weight));
  });
  module.def("margins_by_class_size", [](const std::vector<int64_t>& counts, double low, double high, double power) {
    return nn::margins_by_class_size(counts, {low, high, power}).to_vector<double>();
  });
}

}  // namespace tessera::python
