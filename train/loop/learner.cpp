#include <tessera/distributed/collectively.h>
#include <tessera/ops/ops.h>
#include <tessera/train/finetune/parts.h>
#include <tessera/train/loop/learner.h>
#include <tessera/train/recipe/run_config.h>
#include <tessera/train/utilities/grad_norms.h>
#include <tessera/train/utilities/memory_advice.h>

namespace tessera {
namespace {

/// Micro-batch `index` of `parts` equal ones, of every tensor at any depth.
Batch micro_batch_of(const Batch& batch, int64_t index, int64_t parts) {
  if (parts == 1) return batch;
  const auto cut = [&](const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    require(tensor.rank() > 0 && tensor.size(0) % parts == 0,
            "a batch holds {}, whose rows do not divide into the {} parts of train.accumulate", tensor, parts);
    const int64_t rows = tensor.size(0) / parts;
    return slice(tensor, 0, index * rows, (index + 1) * rows);
  };
  Batch part{cut(batch.inputs), cut(batch.labels)};
  for (const auto& [name, tensor] : batch.extras) part.extras[name] = cut(tensor);
  for (const Batch& inner : batch.nested) part.nested.push_back(micro_batch_of(inner, index, parts));
  return part;
}

bool mostly_class_rows(const nn::Module& module) {
  int64_t surplus = 0;
  for (const nn::Parameter& parameter : module.parameters()) {
    surplus += (parameter.options().sharded ? 1 : -1) * parameter.master().numel();
  }
  return surplus > 0;
}

/// While it lives, the module has its moving average, if there is one.
class AveragedWeights {
 public:
  explicit AveragedWeights(const std::optional<nn::MovingAverage>& average) : average_(average) {
    if (average_) average_->exchange();
  }
  ~AveragedWeights() {  // NOLINT(bugprone-exception-escape): a run must not go on, or save, with the two confused
    if (average_) average_->exchange();
  }
  AveragedWeights(const AveragedWeights&) = delete;
  AveragedWeights& operator=(const AveragedWeights&) = delete;

 private:
  const std::optional<nn::MovingAverage>& average_;
};

}  // namespace

Learner::Learner(const TaskContext& context)
    : group_(context.group),
      parts_(context.config.train.accumulate),
      logs_grad_norms_(context.config.train.log_grad_norms),
      task_(make_task(context)),
      replicas_({task_, &task_->module()}, group_) {
  const RunConfig& config = context.config;
  run_collectively(group_, [&] {
    optimizer_ =
        with_memory_advice(mostly_class_rows(module()) ? class_rows_advice(context.training->classes()) : model_advice,
                           [&] { return config.optimizer.rule(group_parameters(module(), config.optimizer)); });
    if (config.train.average > 0)
      with_memory_advice(model_advice, [&] { average_.emplace(module(), config.train.average); });
    if (config.model.freeze_for > 0)
      frozen_at_first_ = backbone_of(network_of(module(), config.model.freeze_for_place));
  });
  std::erase_if(frozen_at_first_, std::not_fn(&nn::Parameter::trainable));
  optimizer_->set_clip_norm(config.train.clip_norm);
}

void Learner::begin_run() const {
  if (average_) average_->restart();
}

void Learner::begin_step(int64_t done, int64_t total) {
  task_->begin_step(done, total);
  if (average_) average_->begin_step(done);
}

bool Learner::set_frozen(bool frozen) {
  if (frozen_at_first_.empty() || frozen_at_first_.front().trainable() != frozen) return false;
  for (const nn::Parameter& parameter : frozen_at_first_) parameter.set_trainable(!frozen);
  return true;
}

TrainingState Learner::state() const {
  TrainingState state = training_state(module(), optimizer_->state());
  if (!average_) return state;
  for (const auto& [name, average] : average_->state()) {
    state.optimizer[name + ".live"] = std::exchange(state.model.at(name), average);
  }
  return state;
}

void Learner::learn_from(const Batch& batch) {
  for (int64_t index = 0; index + 1 < parts_; ++index) objective_of(micro_batch_of(batch, index, parts_)).backward();
  replicas_.backward(objective_of(micro_batch_of(batch, parts_ - 1, parts_)));
  if (logs_grad_norms_) log_grad_norms(module(), grad_norms_, "grad_norm/", group_);
  updating_ = true;
  optimizer_->step();
  optimizer_->zero_grad();
  if (average_) average_->update(optimizer_->failed_step());
  updating_ = false;
}

Tensor Learner::objective_of(const Batch& micro_batch) {
  const Tensor loss = task_->loss(micro_batch, meters_);
  const int64_t means = task_->loss_spans_ranks() ? 1 : group_.size();
  meters_.add("loss", loss);
  optimizer_->watch(means == 1 ? loss : group_.all_reduce(loss.detach()));  // all ranks must stop at the same step
  return means * parts_ == 1 ? loss : loss / static_cast<double>(means * parts_);
}

std::vector<Metrics> Learner::evaluate(std::span<const EvaluationSet> sets) {
  const AveragedWeights averaged(average_);
  replicas_.broadcast_buffers();
  return run_collectively(group_, [&] { return tessera::evaluate(*task_, sets); });
}

Figures Learner::draw() {
  const NoGrad no_grad;
  const AveragedWeights averaged(average_);
  Figures figures;
  task_->module().eval();
  on_first_rank(group_, [&] { task_->draw(figures); });
  task_->module().train();
  return figures;
}

}  // namespace tessera
