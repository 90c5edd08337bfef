#pragma once

#include <tessera/nn/data_parallel.h>
#include <tessera/nn/optimizer.h>
#include <tessera/train/checkpoint/checkpoint.h>
#include <tessera/train/tasks/task.h>

namespace tessera {

/// A task with its optimiser, kept equal over the ranks. Every rank makes the same calls.
class Learner {
 public:
  explicit Learner(const TaskContext& context);

  /// One step on this rank's share of a batch, in `train.accumulate` parts. A graph can replay it.
  void learn_from(const Batch& batch);
  /// Judges the module, with rank 0's running statistics on every rank.
  Metrics evaluate();

  const nn::Module& module() const { return task_->module(); }
  const nn::Optimizer& optimizer() const { return *optimizer_; }
  TrainingState state() const { return training_state(module(), optimizer_->state()); }
  /// The means over all ranks since the last call.
  Metrics take_meters() { return meters_.take(group_); }

 private:
  /// Notes the loss of one part, and returns what this rank differentiates for it.
  Tensor objective_of(const Batch& part);

  Group group_;
  int64_t parts_;
  std::shared_ptr<Task> task_;
  nn::DataParallel replicas_;
  std::unique_ptr<nn::Optimizer> optimizer_;
  Meters meters_;
};

}  // namespace tessera
