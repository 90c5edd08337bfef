#pragma once

#include <memory>

#include <tessera/distributed/group.h>
#include <tessera/nn/module.h>
#include <tessera/train/data/batch.h>
#include <tessera/train/data/dataset.h>
#include <tessera/train/evaluation/options.h>
#include <tessera/train/files/place.h>
#include <tessera/train/metrics/meters.h>

namespace tessera {

struct Figures;
struct RunConfig;

/// What a task is made from. The config outlives the task.
struct TaskContext {
  const RunConfig& config;
  /// Gives the layout and the classes. When a saved run is only evaluated, it has no samples.
  DatasetPointer training;
  std::vector<EvaluationSet> evaluation;
  TensorOptions compute;
  Group group;  ///< Each of its ranks makes the task, and they call it in step.

  bool trains() const { return training->size() > 0; }
};

/// What is learned, and how it is judged. The loop knows nothing else about it.
class Task {
 public:
  virtual ~Task() = default;

  /// All that is trained and saved, already on the device.
  virtual nn::Module& module() = 0;

  /// Comes before each step, outside the graph, when `done` of the run's `total` steps are behind it. A task with a
  /// schedule of its own writes the present values to the device here.
  virtual void begin_step(int64_t /*done*/, int64_t /*total*/) {}

  /// The mean loss of this rank's samples, as one element. Other figures for the log go to `meters`. A graph replays
  /// this, so it must not read a value on the host, or depend on host state that changes.
  virtual Tensor loss(const Batch& batch, Meters& meters) = 0;

  /// Whether `loss` is instead the mean over all ranks' samples, and gives each rank its share of the gradient, as the
  /// sharded classifier's does.
  virtual bool loss_spans_ranks() const { return false; }

  /// Judges the module, which is in evaluation mode, on the whole of the context's `evaluation[set]`. Rank 0's result
  /// is recorded.
  virtual Metrics evaluate(size_t set) = 0;

  /// Adds curves and pictures to the run's report; see train/report/figures.h. In a training it follows the
  /// `evaluate` of the last set, in the same mode, but on rank 0 alone: so it must call no collective.
  virtual void draw(Figures& /*figures*/) {}
};

using TaskMaker = std::unique_ptr<Task>(const TaskContext&);

/// The config's task, with the first weights that its seed gives. Also seeds the generators for the steps to come.
std::unique_ptr<Task> make_task(const TaskContext& context);

/// Judges the task on each of its context's `sets`, in evaluation mode and without gradients. The figures have their
/// `metric_name`s, so those of all sets can be joined.
std::vector<Metrics> evaluate(Task& task, std::span<const EvaluationSet> sets);

/// For a task whose only metric is top1: the context's evaluation sets under the training set's labels. `figures` is
/// all that it reports of a set. Throws `InputError` if a set asks for another metric or has other classes, or if
/// `eval.best` is none of the figures.
std::vector<DatasetPointer> sets_for_top1(const TaskContext& context, const std::vector<std::string>& figures);

}  // namespace tessera
