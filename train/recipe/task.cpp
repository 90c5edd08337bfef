#include <tessera/core/autograd.h>
#include <tessera/core/random.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/evaluation/best.h>
#include <tessera/train/recipe/run_config.h>
#include <tessera/train/recipe/task.h>
#include <tessera/train/utilities/memory_advice.h>
#include <tessera/train/utilities/seed.h>

namespace tessera {
namespace {

DatasetPointer checked_for_top1(const EvaluationSet& set, const TaskContext& context) {
  const std::string& task = context.config.task.type;
  for (const std::string& name : set.metrics) {
    set.metrics_place.require(name == "top1", "the {} task measures top1, and not '{}'", task, name);
  }
  set.place.require(!set.gallery && set.samples->classes() > 0, "the {} task has no use for pairs or a gallery", task);
  DatasetPointer samples = with_classes_of(context.training, set.samples);
  if (const int64_t known = context.training->classes(); samples->classes() > known) {
    set.place.fail("{} needs the training set's classes, but '{}' also has '{}'", task, samples->source(),
                   samples->class_name(known));
  }
  return samples;
}

}  // namespace

std::unique_ptr<Task> make_task(const TaskContext& context) {
  const auto seed = static_cast<uint64_t>(context.config.seed);
  seed_everything(seed);
  set_deterministic(context.config.deterministic);
  std::unique_ptr<Task> task;
  run_collectively(context.group,
                   [&] { task = with_memory_advice(model_advice, [&] { return context.config.task(context); }); });
  // Only the CPU's generator drew the weights. From a new key all devices draw alike.
  seed_generators({.seed = seed, .purpose = purpose("task")});
  set_generator_part(context.group.rank());
  return task;
}

std::vector<Metrics> evaluate(Task& task, std::span<const EvaluationSet> sets) {
  const NoGrad no_grad;
  task.module().eval();
  std::vector<Metrics> results(sets.size());
  for (size_t set = 0; set < sets.size(); ++set) {
    const Metrics metrics = with_memory_advice("Lower eval.batch_size.", [&] { return task.evaluate(set); });
    for (const auto& [metric, value] : metrics) results[set][sets[set].metric_name(metric)] = value;
  }
  task.module().train();
  return results;
}

std::vector<DatasetPointer> sets_for_top1(const TaskContext& context, const std::vector<std::string>& figures) {
  std::vector<DatasetPointer> sets;
  std::vector<std::string> recorded;
  for (const EvaluationSet& set : context.evaluation) {
    sets.push_back(checked_for_top1(set, context));
    for (const std::string& figure : figures) recorded.push_back(set.metric_name(figure));
  }
  if (context.trains()) require_best_among(context.config.eval, recorded);
  return sets;
}

}  // namespace tessera
