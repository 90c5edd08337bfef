#include <tessera/train/evaluate_run.h>
#include <tessera/train/ranks/join.h>
#include <tessera/train/ranks/together.h>
#include <tessera/train/run/folder.h>

namespace tessera {
namespace {

RunConfig load_config_of(const RunPaths& paths, const SavedRunOptions& options, const Registry& registry) {
  RunConfig config = load_saved_config(paths.folder, options.overrides, registry, Group::world().size());
  require<InputError>(!config.data.eval.empty(),
                      "{}: the run has no data.eval. Name a set, as in: data.eval.type=folder data.eval.path=DIR",
                      paths.config());
  return config;
}

}  // namespace

MetricsRecord evaluate_run(const std::filesystem::path& folder, const SavedRunOptions& options,
                           const Registry& registry) {
  const Group world = Group::world();
  const RunPaths paths{folder};
  RunConfig config;
  together(world, [&] { config = load_config_of(paths, options, registry); });
  const TensorOptions compute = join_ranks(config, world);

  std::optional<Checkpoint> checkpoint;
  DatasetPointer training;
  together(world, [&] {
    checkpoint = open_saved_checkpoint(folder, options.checkpoint, world);
    training = checkpoint->training_outline();
  });
  const std::vector<EvaluationSet> evaluation = open_evaluation_sets(config, *training, world);
  together(world, [&] {
    for (const EvaluationSet& set : evaluation) {
      const Shape shape = set.samples->layout().shape;
      const bool any_length = !set.samples->vocabulary().empty();
      set.place.require(any_length || shape == training->layout().shape,
                        "its samples have the shape {}, but the run was trained on {}", shape,
                        training->layout().shape);
    }
  });

  const std::unique_ptr<Task> task = make_task({config, training, evaluation, compute, world});
  const TrainingState state = training_state(task->module());
  if (!state.shard.empty()) checkpoint->verify_class_rows();
  together(world, [&] {
    checkpoint->load_weights(state.model);
    checkpoint->load_class_rows(state.shard);
  });
  restore_conv_plans(checkpoint->manifest().conv_plans);
  MetricsRecord record{.step = checkpoint->manifest().step, .split = Split::eval};
  for (Metrics& metrics : evaluate(*task, evaluation)) record.values.merge(metrics);
  return record;
}

}  // namespace tessera
