#include <tessera/core/autograd.h>
#include <tessera/core/random.h>
#include <tessera/train/memory_advice.h>
#include <tessera/train/ranks/together.h>
#include <tessera/train/run_config.h>
#include <tessera/train/tasks/task.h>
#include <tessera/train/utilities/seed.h>

namespace tessera {

std::unique_ptr<Task> make_task(const TaskContext& context) {
  const auto seed = static_cast<uint64_t>(context.config.seed);
  seed_everything(seed);
  set_deterministic(context.config.deterministic);
  std::unique_ptr<Task> task;
  together(context.group,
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

}  // namespace tessera
