#include <tessera/train/checkpoint/keep_best.h>
#include <tessera/train/run_config.h>
#include <tessera/train/tasks/top1_sets.h>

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

std::vector<DatasetPointer> sets_for_top1(const TaskContext& context, const std::vector<std::string>& figures) {
  std::vector<DatasetPointer> sets;
  std::vector<std::string> recorded;
  for (const EvaluationSet& set : context.evaluation) {
    sets.push_back(checked_for_top1(set, context));
    for (const std::string& figure : figures) recorded.push_back(set.metric_name(figure));
  }
  if (context.trains()) require_best_among(context.config, recorded);
  return sets;
}

}  // namespace tessera
