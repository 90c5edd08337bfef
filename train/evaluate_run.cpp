#include <tessera/train/checkpoint/store.h>
#include <tessera/train/compute.h>
#include <tessera/train/evaluate_run.h>
#include <tessera/train/run/folder.h>

namespace tessera {

MetricsRecord evaluate_run(const std::filesystem::path& folder, const EvaluateOptions& options,
                           const Registry& registry) {
  const RunPaths paths{folder};
  require<InputError>(std::filesystem::exists(paths.config()),
                      "'{}' is not a run folder: it has no config.yaml. Name the `output` of a training.", folder);
  const RunConfig config = load_run_config(paths.config(), options.overrides, registry);
  require<InputError>(config.data.eval.has_value(),
                      "{}: the run has no data.eval. Name a set, as in: data.eval.type=folder data.eval.path=DIR",
                      paths.config());
  const TensorOptions compute = choose_compute(config);
  const DatasetPointer evaluation = config.open_evaluation_set();

  const CheckpointStore store(paths.checkpoints());
  const std::optional<Checkpoint> checkpoint = options.step ? store.open(*options.step) : store.open_last();
  require<InputError>(checkpoint.has_value(), "the run in '{}' has no checkpoint yet", folder);
  const DatasetPointer training = checkpoint->training_outline();
  config.data.eval->place.require(evaluation->layout().shape == training->layout().shape,
                                  "its samples have the shape {}, but the run was trained on {}",
                                  evaluation->layout().shape, training->layout().shape);

  const std::unique_ptr<Task> task = make_task({config, training, evaluation, compute});
  checkpoint->load(training_state(task->module()));
  restore_conv_plans(checkpoint->manifest().conv_plans);
  return {.step = checkpoint->manifest().step, .split = Split::eval, .values = evaluate(*task)};
}

}  // namespace tessera
