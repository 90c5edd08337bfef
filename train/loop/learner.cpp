#include <tessera/distributed/collectively.h>
#include <tessera/ops/ops.h>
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
  });
  optimizer_->set_clip_norm(config.train.clip_norm);
}

void Learner::learn_from(const Batch& batch) {
  for (int64_t index = 0; index + 1 < parts_; ++index) objective_of(micro_batch_of(batch, index, parts_)).backward();
  replicas_.backward(objective_of(micro_batch_of(batch, parts_ - 1, parts_)));
  if (logs_grad_norms_) log_grad_norms(module(), grad_norms_, "grad_norm/", group_);
  updating_ = true;
  optimizer_->step();
  optimizer_->zero_grad();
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
  replicas_.broadcast_buffers();
  return run_collectively(group_, [&] { return tessera::evaluate(*task_, sets); });
}

Figures Learner::draw() {
  const NoGrad no_grad;
  Figures figures;
  task_->module().eval();
  on_first_rank(group_, [&] { task_->draw(figures); });
  task_->module().train();
  return figures;
}

}  // namespace tessera
