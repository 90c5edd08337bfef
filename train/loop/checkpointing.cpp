#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/checkpoint/init_from.h>
#include <tessera/train/checkpoint/resume_point.h>
#include <tessera/train/evaluation/best.h>
#include <tessera/train/finetune/parts.h>
#include <tessera/train/finetune/weights.h>
#include <tessera/train/loop/checkpointing.h>

namespace tessera {
namespace {

void require_length_fits(const RunConfig& config, int64_t step, int64_t total_steps) {
  require<InputError>(total_steps >= step, "cannot shorten the run in '{}' to {} steps: it has made {}",
                      config.output.path, total_steps, step);
  require<InputError>(config.schedule.warmup >= 1 || config.schedule.factor(step, total_steps) == 1,
                      "cannot give the run in '{}' {} steps: schedule.warmup is a share of them, so the rate would "
                      "change. Add schedule.warmup=0 to go on at the full rate.",
                      config.output.path, total_steps);
  const auto require_over = [&](bool is_over, std::string_view key) {
    require<InputError>(is_over,
                        "cannot give the run in '{}' {} steps: {} is a share of them, and would last past step {}",
                        config.output.path, total_steps, key, step);
  };
  require_over(config.model.freeze_for >= 1 || !config.model.is_frozen_after(step, total_steps), "model.freeze_for");
  require_over(config.head.margin_share(step, total_steps) == 1, "head.margin_warmup");
}

/// A resumed run may evaluate a step again.
void note_unbeaten(const CheckpointStore& store, int64_t step) {
  std::optional<BestRecord> best = store.best();
  if (!best || best->step == step) return;
  std::erase_if(best->unbeaten_at, [&](int64_t later) { return later >= step; });
  best->unbeaten_at.push_back(step);
  store.mark_best(*best);
}

}  // namespace

int64_t total_steps_of(const RunConfig& config, const Dataset& training) {
  return config.train.steps.value_or(config.train.epochs * (training.size() / config.data.shared.batch_size));
}

std::optional<Checkpoint> find_resume_point(const CheckpointStore& store, const RunConfig& config,
                                            const Dataset& training) {
  const ResumeOptions strictly{config.resolved, config.output.path, config.data.train.place};
  if (config.schedule.decay.type != "constant") return find_resume_point(store, strictly, training);

  ResumeOptions of_any_length = strictly;
  of_any_length.free_keys = {"train.steps", "train.epochs"};
  if (config.schedule.warmup == 0) of_any_length.free_keys.emplace_back("schedule.warmup");
  std::optional<Checkpoint> checkpoint = find_resume_point(store, of_any_length, training);
  if (!checkpoint) return std::nullopt;
  const std::vector<config::RecipeChange> changes =
      config::changes_since(checkpoint->manifest().recipe, config.resolved);
  if (changes.empty()) return checkpoint;
  // The warm-up may be dropped for the sake of a new length, and not by itself.
  if (changes.size() == 1 && changes.front().key == "schedule.warmup")
    return find_resume_point(store, strictly, training);
  run_collectively(store.group(),
                   [&] { require_length_fits(config, checkpoint->manifest().step, total_steps_of(config, training)); });
  return checkpoint;
}

void load_first_weights(const nn::Module& module, const TaskContext& context) {
  const config::Path& run = context.config.train.init_from;
  const config::Path& weights = context.config.model.weights;
  if (!run.empty()) {
    init_from(run, module, *context.training, context.group);
  } else if (!weights.empty()) {
    const LoadOptions options{context.config.model.weights_prefix.value_or(""), context.config.model.type};
    run_collectively(context.group, [&] { load_weights(network_of(module, weights.place), weights, options); });
  }
}

void keep_if_best(const MetricsRecord& evaluation, const TaskContext& context, const CheckpointStore& store,
                  const std::function<void()>& save) {
  const EvalConfig& eval = context.config.eval;
  if (evaluation.step == 0) return;  // the first weights have no checkpoint
  std::optional<BestRecord> candidate;
  try {
    candidate = best_candidate(evaluation, eval, context.evaluation, context.group);
  } catch (const InputError&) {
    save();  // so that a slip in eval.best costs no work
    throw;
  }
  if (!candidate || !store.is_new_best(*candidate, eval.lowest_is_best)) {
    if (eval.patience) note_unbeaten(store, evaluation.step);
    return;
  }
  save();
  store.mark_best(*candidate);
  store.keep_last(context.config.train.keep_checkpoints);
  log_info("Step {} is the best so far, by {}", candidate->step, candidate->metric);
}

bool is_out_of_patience(const EvalConfig& eval, const CheckpointStore& store, int64_t step) {
  if (!eval.patience) return false;
  const std::optional<BestRecord> best = store.best();
  return best &&
         std::ranges::count_if(best->unbeaten_at, [&](int64_t later) { return later <= step; }) >= *eval.patience;
}

}  // namespace tessera
