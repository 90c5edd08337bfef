#pragma once

#include <tessera/nn/data_parallel.h>
#include <tessera/nn/moving_average.h>
#include <tessera/nn/optimizer.h>
#include <tessera/train/checkpoint/checkpoint.h>
#include <tessera/train/recipe/task.h>
#include <tessera/train/report/figures.h>

namespace tessera {

/// A task with its optimiser, kept equal over the ranks. Every rank makes the same calls.
class Learner {
 public:
  explicit Learner(const TaskContext& context);

  /// Follows the loading of a new run's first weights.
  void begin_run() const;
  /// Says where the run stands. It is no part of the graph.
  void begin_step(int64_t done, int64_t total);
  /// Freezes what `model.freeze_for` covers, or thaws it. Returns whether that changes what a step does.
  bool set_frozen(bool frozen);
  /// One step on this rank's share of a batch, in `train.accumulate` micro-batches. A graph can replay it.
  void learn_from(const Batch& batch);
  /// Judges the module on each set, with any moving average, and rank 0's running statistics on every rank.
  std::vector<Metrics> evaluate(std::span<const EvaluationSet> sets);
  /// What the task has to show of the last evaluation. Only rank 0 gets any.
  Figures draw();

  /// Whether `learn_from` has failed in the midst of changing the weights.
  bool half_updated() const { return updating_; }
  const nn::Module& module() const { return task_->module(); }
  const nn::Optimizer& optimizer() const { return *optimizer_; }
  /// A moving average stands in it as the model, and the weights that it follows as the optimiser's `NAME.live`.
  TrainingState state() const;
  /// The means over all ranks since the last call.
  Metrics take_meters() { return meters_.take(group_); }
  /// The same for the gradient norms, which all ranks share. There are none without `train.log_grad_norms`.
  Metrics take_grad_norms() { return grad_norms_.take(); }

 private:
  /// Notes the loss of one micro-batch, and returns what this rank differentiates for it.
  Tensor objective_of(const Batch& micro_batch);

  Group group_;
  int64_t parts_;
  bool logs_grad_norms_;
  std::shared_ptr<Task> task_;
  nn::DataParallel replicas_;
  std::unique_ptr<nn::Optimizer> optimizer_;
  std::optional<nn::MovingAverage> average_;
  std::vector<nn::Parameter> frozen_at_first_;
  Meters meters_;
  Meters grad_norms_;
  bool updating_ = false;
};

}  // namespace tessera
