#include <algorithm>
#include <cmath>
#include <set>

#include <tessera/nn/optimizer.h>
#include <tessera/ops/margin/update.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

void require_not_negative(std::string_view name, double value) {
  require(value >= 0 && std::isfinite(value), "optimizer: {} is {}, but must be finite and not negative", name, value);
}

void require_share(std::string_view name, double value) {
  require(0 <= value && value < 1, "optimizer: {} is {}, but must lie in [0, 1)", name, value);
}

UpdateRule rule_of(const SgdOptions& options) {
  require_not_negative("momentum", options.momentum);
  require(!options.nesterov || options.momentum > 0, "optimizer: nesterov needs a momentum");
  return {.kind = options.nesterov ? UpdateRule::Kind::nesterov : UpdateRule::Kind::sgd,
          .weight_decay = options.weight_decay,
          .momentum = options.momentum};
}

UpdateRule rule_of(const AdamWOptions& options) {
  require_share("beta1", options.beta1);
  require_share("beta2", options.beta2);
  require_not_negative("eps", options.eps);
  return {.kind = UpdateRule::Kind::adamw,
          .weight_decay = options.weight_decay,
          .momentum = options.beta1,
          .beta2 = options.beta2,
          .eps = options.eps};
}

UpdateRule rule_of(const ParameterGroup& group, UpdateRule rule) {
  rule.lr_scale = group.lr_scale;
  rule.weight_decay = group.weight_decay.value_or(rule.weight_decay);
  rule.momentum = group.momentum.value_or(rule.momentum);
  require_not_negative("lr_scale", rule.lr_scale);
  require_not_negative("weight_decay", rule.weight_decay);
  if (group.momentum) require_share("a group's momentum", rule.momentum);
  return rule;
}

/// The type and the device in which a parameter is updated.
TensorOptions update_options(const Parameter& parameter) {
  return {wide(parameter.master().dtype()), parameter.master().device()};
}

Tensor clipping_factor(const Tensor& norm, double max_norm) { return minimum(max_norm / (norm + 1e-6), 1); }

}  // namespace

Optimizer::Optimizer(std::vector<ParameterGroup> groups, UpdateRule rule, double lr) {
  const bool adamw = rule.kind == UpdateRule::Kind::adamw;
  std::set<const Tensor*> masters;
  std::set<std::string> names;
  for (ParameterGroup& group : groups) {
    const UpdateRule own = rule_of(group, rule);
    for (NamedParameter& named : group.parameters) {
      const Tensor& master = named.parameter.master();
      require(masters.insert(&master).second && names.insert(named.name).second,
              "optimizer: the parameter '{}' is given twice", named.name);
      const Parameter& earliest = slots_.empty() ? named.parameter : slots_.front().named.parameter;
      const auto [dtype, device] = update_options(earliest);
      require(wide(master.dtype()) == dtype && master.device() == device,
              "optimizer: needs one type and one device, but got {} and {}", earliest.master(), master);
      slots_.push_back({.named = std::move(named),
                        .rule = own,
                        .first = adamw || own.momentum > 0 ? zeros_like(master) : Tensor{},
                        .second = adamw ? zeros_like(master) : Tensor{},
                        .steps = adamw ? zeros({}, {DType::int64, master.device()}) : Tensor{}});
    }
  }
  require(!slots_.empty(), "optimizer: there are no parameters");

  const Device device = slots_.front().named.parameter.master().device();
  lr_ = empty({}, {DType::float64, device});
  set_lr(lr);
  grad_norm_ = zeros_like(lr_);
  failed_step_ = zeros({}, {DType::int64, device});
  steps_ = zeros_like(failed_step_);
}

void Optimizer::set_lr(double lr) const {
  require_not_negative("the rate", lr);
  lr_.fill(lr);
}

void Optimizer::set_clip_norm(double max_norm) {
  require_not_negative("the clipping norm", max_norm);
  max_norm_ = max_norm;
}

void Optimizer::watch(const Tensor& value) { watched_.push_back(value.detach()); }

UpdateTarget Optimizer::target(const Slot& slot) const {
  const Parameter& parameter = slot.named.parameter;
  require(parameter.master().device() == lr_.device(), "optimizer: '{}' was moved after the optimiser was made",
          slot.named.name);
  return {parameter.master(),
          {},
          parameter.compute_copy(),
          slot.first,
          slot.second,
          slot.steps,
          slot.rule,
          parameter.options().copy == ComputeCopy::unit_rows,
          parameter.origin().seed,
          parameter.origin().first_row};
}

Tensor Optimizer::over_shards(Tensor check) const {
  const auto ranks = [](const Slot& slot) { return slot.named.parameter.origin().group.size(); };
  const Slot& widest = *std::ranges::max_element(slots_, {}, ranks);
  return ranks(widest) > 1 ? widest.named.parameter.origin().group.all_reduce(check) : std::move(check);
}

void Optimizer::step() {
  const NoGrad no_grad;
  std::vector<UpdateTarget> dense;
  std::vector<UpdateTarget> dense_shards;
  std::vector<std::pair<UpdateTarget, LeafGradient>> factored;
  std::vector<Parameter> with_copy_written;
  for (const Slot& slot : slots_) {
    const Parameter& parameter = slot.named.parameter;
    if (!parameter.trainable()) continue;
    const bool sharded = parameter.options().sharded;
    UpdateTarget update = target(slot);
    if (sharded && has_only_class_factors(leaf_gradient(parameter.value()))) {
      factored.emplace_back(update, leaf_gradient(parameter.value()));
    } else if (update.gradient = parameter.grad();
               update.gradient.defined() && parameter.options().stored_in_bfloat16) {
      factored.emplace_back(update, as_class_factors(update.gradient));
    } else if (update.gradient.defined()) {
      if (update.unit_copy) update.copy = {};  // rewritten below, row by row
      (sharded ? dense_shards : dense).push_back(update);
    }
    if (update.copy.defined()) with_copy_written.push_back(parameter);
  }
  const TensorOptions options = update_options(slots_.front().named.parameter);
  const bool has_dense_shards = !dense_shards.empty();
  dense_.assign(std::move(dense), options);
  dense_shards_.assign(std::move(dense_shards), options);

  Tensor check = dense_.gradient_norm();
  store({grad_norm_}, check);
  for (const Tensor& value : std::exchange(watched_, {})) check = check + sum(value.to(DType::float64));
  for (const auto& [update, gradient] : factored) check = check + class_gradient_check(gradient);
  if (has_dense_shards) check = check + dense_shards_.gradient_norm();
  begin_step(steps_, failed_step_, over_shards(check));

  const StepControl unclipped{.lr = lr_, .failed_step = failed_step_, .step = steps_};
  for (const auto& [update, gradient] : factored) update_class_rows(update, gradient, unclipped);
  dense_shards_.update(unclipped);
  dense_.update({lr_, failed_step_, max_norm_ > 0 ? clipping_factor(grad_norm_, max_norm_) : Tensor{}});
  for (const Parameter& parameter : with_copy_written) parameter.mark_updated();
  for (const Slot& slot : slots_) slot.named.parameter.compute_copy();
}

void Optimizer::zero_grad() {
  for (const Slot& slot : slots_) slot.named.parameter.zero_grad();
}

TensorMap Optimizer::state() const {
  TensorMap all{{"steps", steps_}};
  for (const Slot& slot : slots_) {
    const std::string& name = slot.named.name;
    if (slot.rule.kind == UpdateRule::Kind::adamw) {
      all.insert({{name + ".exp_avg", slot.first}, {name + ".exp_avg_sq", slot.second}, {name + ".steps", slot.steps}});
    } else if (slot.first.defined()) {
      all[name + ".momentum"] = slot.first;
    }
  }
  return all;
}

Sgd::Sgd(std::vector<ParameterGroup> groups, const SgdOptions& options)
    : Optimizer(std::move(groups), rule_of(options), options.lr) {}

AdamW::AdamW(std::vector<ParameterGroup> groups, const AdamWOptions& options)
    : Optimizer(std::move(groups), rule_of(options), options.lr) {}

Tensor clip_grad_norm(const std::vector<Parameter>& parameters, double max_norm) {
  require(!parameters.empty(), "clip_grad_norm: there are no parameters");
  require(max_norm >= 0, "clip_grad_norm: the norm is {}, but cannot be negative", max_norm);
  const NoGrad no_grad;
  Tensor squares = zeros({}, {DType::float64, parameters.front().master().device()});
  std::vector<Tensor> gradients;
  for (const Parameter& parameter : parameters) {
    if (parameter.options().sharded || !parameter.grad().defined()) continue;
    gradients.push_back(parameter.grad());
    squares = squares + sum(square(parameter.grad().to(DType::float64)));
  }
  Tensor norm = sqrt(squares);
  const Tensor factor = clipping_factor(norm, max_norm);
  for (const Tensor& gradient : gradients) store({gradient}, gradient * factor.to(gradient.dtype()));
  return norm;
}

}  // namespace tessera::nn
