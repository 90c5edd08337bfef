// What a run's config asks of checkpoints: where it starts, and which one it keeps as the best. Every rank calls these.
#pragma once

#include <tessera/train/checkpoint/store.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {

/// How many steps a run of `config` has.
int64_t total_steps_of(const RunConfig& config, const Dataset& training);

/// The checkpoint that a run of `config` continues from, if any. It must have the same recipe and data, but under a
/// constant schedule the run's length may differ.
std::optional<Checkpoint> find_resume_point(const CheckpointStore& store, const RunConfig& config,
                                            const Dataset& training);

/// Gives a new run's `module` what `train.init_from` or else `model.weights` names, if anything.
void load_first_weights(const nn::Module& module, const TaskContext& context);

/// If `evaluation` beats the store's best by `eval.best`, has `save` make sure of its step's checkpoint, and makes that
/// the best. If not, it counts against `eval.patience`.
void keep_if_best(const MetricsRecord& evaluation, const TaskContext& context, const CheckpointStore& store,
                  const std::function<void()>& save);

/// Whether the evaluations up to `step` have used up `eval.patience`.
bool is_out_of_patience(const EvalConfig& eval, const CheckpointStore& store, int64_t step);

}  // namespace tessera
