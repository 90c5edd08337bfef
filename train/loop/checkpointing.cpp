#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/checkpoint/init_from.h>
#include <tessera/train/checkpoint/resume_point.h>
#include <tessera/train/evaluation/best.h>
#include <tessera/train/finetune/parts.h>
#include <tessera/train/finetune/weights.h>
#include <tessera/train/loop/checkpointing.h>

namespace tessera {

std::optional<Checkpoint> find_resume_point(const CheckpointStore& store, const RunConfig& config,
                                            const Dataset& training) {
  return find_resume_point(store, ResumeOptions{config.resolved, config.output.path, config.data.train.place},
                           training);
}

void load_first_weights(const nn::Module& module, const TaskContext& context) {
  const config::Path& run = context.config.train.init_from;
  const config::Path& weights = context.config.model.weights;
  if (!run.empty()) {
    init_from(run, module, *context.training, context.group);
  } else if (!weights.empty()) {
    run_collectively(context.group, [&] { load_weights(network_of(module, weights.place), weights); });
  }
}

void keep_if_best(const MetricsRecord& evaluation, const TaskContext& context, const CheckpointStore& store,
                  const std::function<void()>& save) {
  const EvalConfig& eval = context.config.eval;
  std::optional<BestRecord> candidate;
  try {
    candidate = best_candidate(evaluation, eval, context.evaluation, context.group);
  } catch (const InputError&) {
    save();  // so that a slip in eval.best costs no work
    throw;
  }
  if (!candidate || !store.is_new_best(*candidate, eval.lowest_is_best)) return;
  save();
  store.mark_best(*candidate);
  store.keep_last(context.config.train.keep_checkpoints);
  log_info("Step {} is the best so far, by {}", candidate->step, candidate->metric);
}

}  // namespace tessera
