#include <tessera/train/data/watch.h>
#include <tessera/train/ranks/together.h>
#include <tessera/train/run/facts.h>
#include <tessera/train/run_config.h>

namespace tessera {
namespace {

/// Every rank's class rows, and the others once.
int64_t count_parameters(const nn::Module& module, const Group& group) {
  int64_t own = 0;
  for (const nn::Parameter& parameter : module.parameters()) {
    if (parameter.options().sharded || group.rank() == 0) own += parameter.master().numel();
  }
  return sum_over_ranks(group, {own}).front();
}

}  // namespace

Facts facts_of(const TaskContext& context, const nn::Module& module, int64_t total_steps) {
  const Dataset& training = *context.training;
  const int64_t batch_size = context.config.data.shared.batch_size;
  const int ranks = context.group.size();
  Facts facts{
      {"Data", text("{} samples in {} classes, from {}", training.size(), training.classes(), training.source())},
      {"Model", text("{} with {} parameters, in {} on {}", module.describe(), count_parameters(module, context.group),
                     context.compute.dtype, device_name(context.compute.device))},
      {"Run", text("{} steps of {} samples, in {}", total_steps, batch_size, context.config.output.path)}};
  if (ranks > 1) facts.emplace_back("Ranks", text("{}, with {} samples each", ranks, batch_size / ranks));
  return facts;
}

void report_skipped_samples(const TaskContext& context) {
  report_skipped(*context.training, context.group);
  for (const EvaluationSet& set : context.evaluation) {
    report_skipped(*set.samples, context.group);
    if (set.gallery) report_skipped(*set.gallery, context.group);
  }
}

}  // namespace tessera
