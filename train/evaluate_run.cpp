#include <tessera/train/checkpoint/store.h>
#include <tessera/train/evaluate_run.h>
#include <tessera/train/ranks/join.h>
#include <tessera/train/ranks/together.h>
#include <tessera/train/run/folder.h>

namespace tessera {
namespace {

RunConfig load_config_of(const RunPaths& paths, const EvaluateOptions& options, const Registry& registry) {
  require<InputError>(std::filesystem::exists(paths.config()),
                      "'{}' is not a run folder: it has no config.yaml. Name the `output` of a training.",
                      paths.folder);
  RunConfig config = load_run_config(paths.config(), options.overrides, registry);
  require<InputError>(!config.data.eval.empty(),
                      "{}: the run has no data.eval. Name a set, as in: data.eval.type=folder data.eval.path=DIR",
                      paths.config());
  config.output.path = paths.folder;  // the run may have been moved
  return config;
}

}  // namespace

MetricsRecord evaluate_run(const std::filesystem::path& folder, const EvaluateOptions& options,
                           const Registry& registry) {
  const Group world = Group::world();
  const RunPaths paths{folder};
  RunConfig config;
  together(world, [&] { config = load_config_of(paths, options, registry); });
  const TensorOptions compute = join_ranks(config, world);

  const CheckpointStore store(paths.checkpoints(), world);
  std::optional<Checkpoint> checkpoint;
  DatasetPointer training;
  together(world, [&] {
    checkpoint = options.step ? store.open(*options.step) : store.open_last();
    require<InputError>(checkpoint.has_value(), "the run in '{}' has no checkpoint yet", folder);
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
  together(world, [&] { checkpoint->load(training_state(task->module())); });
  restore_conv_plans(checkpoint->manifest().conv_plans);
  MetricsRecord record{.step = checkpoint->manifest().step, .split = Split::eval};
  for (Metrics& metrics : evaluate(*task, evaluation)) record.values.merge(metrics);
  return record;
}

}  // namespace tessera
