#include <algorithm>

#include <tessera/distributed/collectively.h>
#include <tessera/train/checkpoint/class_names.h>
#include <tessera/train/finetune/parts.h>
#include <tessera/train/inference/evaluate_run.h>
#include <tessera/train/loop/input_watch.h>
#include <tessera/train/recipe/devices.h>
#include <tessera/train/recipe/open_sets.h>

namespace tessera {
namespace {

RunConfig load_config_to_evaluate(const std::filesystem::path& path, const SavedRunOptions& options,
                                  const Registry& registry, int ranks) {
  RunConfig config = load_saved_config(path, options.overrides, registry, ranks);
  require<InputError>(!config.data.eval.empty(),
                      "{}: the run has no data.eval. Name a set, as in: data.eval.type=folder data.eval.path=DIR",
                      path);
  return config;
}

void require_trained_shape(const EvaluationSet& set, const Dataset& training) {
  for (const DatasetPointer& samples : {set.samples, set.gallery}) {
    if (!samples || !samples->vocabulary().empty()) continue;  // a sequence may have any length
    set.place.require(samples->layout().shape == training.layout().shape,
                      "its samples have the shape {}, but the run was trained on {}", samples->layout().shape,
                      training.layout().shape);
  }
}

/// `chosen`, or what the choice falls back to if its class rows are damaged. Only the task knows that it needs them.
Checkpoint with_sound_class_rows(const Checkpoint& chosen, const std::filesystem::path& path, SavedRunOptions options,
                                 const Group& group) {
  try {
    chosen.verify_class_rows();
    return chosen;
  } catch (const DamagedCheckpoint&) {
    options.needs_class_rows = true;
    return run_collectively(group, [&] { return open_saved_checkpoint(path, options, group).value(); });
  }
}

void restore(const nn::Module& module, const Checkpoint& checkpoint, const Group& group) {
  const TrainingState state = training_state(module);
  // A module that was made without its head has no place for the head's counters.
  const bool has_shards = std::ranges::any_of(checkpoint.manifest().files, &FileRecord::is_shard);
  run_collectively(group, [&] {
    const std::string rows = "head.weight";
    const bool headless =
        state.shard.empty() ? has_shards : !state.shard.contains(rows) && checkpoint.has_class_rows(rows);
    if (headless) checkpoint.load_weights(state.model);
    checkpoint.load(headless ? TrainingState{.shard = state.shard} : state);
  });
  restore_conv_plans(checkpoint.manifest().conv_plans);
}

}  // namespace

MetricsRecord evaluate_run(const std::filesystem::path& path, const SavedRunOptions& options,
                           const Registry& registry) {
  const Group world = Group::world();
  const RunConfig config =
      run_collectively(world, [&] { return load_config_to_evaluate(path, options, registry, world.size()); });
  const TensorOptions compute = join_ranks(config, world);
  std::optional<Checkpoint> checkpoint =
      run_collectively(world, [&] { return open_saved_checkpoint(path, options, world); });

  // Outside weights come without a training set, and are taken to fit the first evaluation set's samples.
  DatasetPointer training =
      run_collectively(world, [&] { return checkpoint ? checkpoint->training_outline() : dataset_outline(path, {}); });
  const std::vector<EvaluationSet> evaluation = open_evaluation_sets(config, *training, world);
  if (!checkpoint) training = dataset_outline(path, {.layout = evaluation.front().samples->layout()});
  run_collectively(world, [&] {
    for (const EvaluationSet& set : evaluation) require_trained_shape(set, *training);
  });

  const TaskContext context{config, training, evaluation, compute, world};
  const std::unique_ptr<Task> task = make_task(context);
  if (checkpoint) {
    if (!training_state(task->module()).shard.empty())
      checkpoint = with_sound_class_rows(*checkpoint, path, options, world);
    restore(task->module(), *checkpoint, world);
  } else {
    run_collectively(world,
                     [&] { load_outside_weights(network_of(task->module(), config.model.weights.place), config); });
  }
  MetricsRecord record{.step = checkpoint ? checkpoint->manifest().step : 0, .split = Split::eval};
  for (Metrics& metrics : evaluate(*task, evaluation)) record.values.merge(metrics);
  report_skipped_samples(context);
  return record;
}

}  // namespace tessera
