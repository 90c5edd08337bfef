#pragma once

#include <optional>
#include <vector>

#include <tessera/nn/module.h>
#include <tessera/ops/optim/update.h>

namespace tessera::nn {

/// Parameters that share a rate, a decay and a momentum.
struct ParameterGroup {
  std::vector<NamedParameter> parameters;
  double lr_scale = 1;                 ///< Their rate, as a multiple of the optimiser's, so that schedules apply.
  std::optional<double> weight_decay;  ///< The optimiser's, unless set.
  /// Likewise; for AdamW it is beta1. With 0, SGD keeps no state for them.
  std::optional<double> momentum;
};

/// Updates masters and compute copies from their gradients: one kernel for all ordinary parameters, and one pass over
/// each class shard, straight from its factored gradient. All that changes between steps lives on the device, so a
/// graph can replay `step`. A parameter that got no gradient is skipped. With parameters that are sharded over several
/// ranks, `step` is collective.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  void step();
  void zero_grad();

  /// The rate: one float64 on the device. Between replays, write it or call `set_lr`.
  const Tensor& lr() const { return lr_; }
  void set_lr(double lr) const;

  /// Makes each step scale the gradients of the unsharded parameters down to a joint L2 norm of at most `max_norm`,
  /// as it reads them. 0 turns that off.
  void set_clip_norm(double max_norm);
  /// That norm at the last step, before clipping: one float64 on the device.
  const Tensor& grad_norm() const { return grad_norm_; }

  /// Has the next step check `value`, such as the loss, as it checks the gradients.
  void watch(const Tensor& value);
  /// One int64 on the device: 0, or the number (from 1) of the first step that met a value that was not finite. That
  /// step and every later one changes nothing, until this is set to 0 again.
  const Tensor& failed_step() const { return failed_step_; }
  /// One int64 on the device: how many steps were made.
  const Tensor& steps() const { return steps_; }

  /// All that a checkpoint needs, as the optimiser's own tensors: "steps", and for each parameter NAME either
  /// "NAME.momentum", or "NAME.exp_avg", "NAME.exp_avg_sq" and "NAME.steps". Writing into them restores it.
  TensorMap state() const;

 protected:
  Optimizer(std::vector<ParameterGroup> groups, UpdateRule rule, double lr);

 private:
  struct Slot {
    NamedParameter named;
    UpdateRule rule;
    Tensor first;   // momentum or exp_avg
    Tensor second;  // exp_avg_sq
    Tensor steps;
  };

  UpdateTarget target(const Slot& slot) const;
  /// `check` summed over the ranks that share the sharded parameters, so that they all block the same step.
  Tensor over_shards(Tensor check) const;

  std::vector<Slot> slots_;
  std::vector<Tensor> watched_;
  double max_norm_ = 0;
  Tensor lr_;
  Tensor grad_norm_;
  Tensor failed_step_;
  Tensor steps_;
  TensorBatch dense_;
  TensorBatch dense_shards_;
};

struct SgdOptions {
  double lr = 0.1;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// Stochastic gradient descent, as PyTorch defines it.
class Sgd : public Optimizer {
 public:
  Sgd(std::vector<ParameterGroup> groups, const SgdOptions& options);
  Sgd(const Module& module, const SgdOptions& options) : Sgd({{module.named_parameters()}}, options) {}
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

/// Adam with decoupled weight decay, as PyTorch defines it.
class AdamW : public Optimizer {
 public:
  AdamW(std::vector<ParameterGroup> groups, const AdamWOptions& options);
  AdamW(const Module& module, const AdamWOptions& options) : AdamW({{module.named_parameters()}}, options) {}
};

/// Scales the gradients of the unsharded parameters in place to a joint L2 norm of at most `max_norm`, and returns the
/// norm that they had, as one float64 on their device. `Optimizer::set_clip_norm` does the same inside the update.
Tensor clip_grad_norm(const std::vector<Parameter>& parameters, double max_norm);

}  // namespace tessera::nn
