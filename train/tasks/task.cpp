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

Metrics evaluate(Task& task) {
  const NoGrad no_grad;
  task.module().eval();
  Metrics metrics = with_memory_advice("Lower eval.batch_size.", [&] { return task.evaluate(); });
  task.module().train();
  return metrics;
}

}  // namespace tessera
