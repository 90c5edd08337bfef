#include <tessera/core/log.h>
#include <tessera/train/config/load.h>
#include <tessera/train/config/recipe.h>
#include <tessera/train/config/reference.h>
#include <tessera/train/logging/configs.h>
#include <tessera/train/logging/run_folder.h>
#include <tessera/train/recipe/pretrained.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {

static void describe(config::Section& section, DataConfig& data, const Registry& registry) {
  section.key("train", data.train, "The set to train on.", registry.datasets).required();
  describe_evaluation_sets(section, data.eval, registry);
  describe(section, data.shared);
}

static void describe(config::Section& section, TrainConfig& train) {
  section.key("epochs", train.epochs, "Passes over the training set. Each drops its last partial batch.")
      .at_least(1)
      .at_most(1e6);
  section.key("steps", train.steps, "The length of the run in steps, in place of `epochs`.").at_least(1);
  section.key("clip_norm", train.clip_norm, "Limits the L2 norm of all gradients but the class rows'. 0 is no limit.")
      .at_least(0);
  section
      .key("accumulate", train.accumulate,
           "Splits each batch into this many micro-batches, which run in turn to save memory.")
      .at_least(1)
      .at_most(1 << 20);
  section
      .key("average", train.average,
           "The decay of a moving average of the weights, such as 0.999, which evaluation and export use. 0 is none.")
      .at_least(0)
      .below(1);
  section
      .key("init_from", train.init_from,
           "A run or a checkpoint whose weights a new run starts from. Classes are matched by name.")
      .operational();
  section.key("stop_at", train.stop_at, "Saves and stops at this step, without changing the schedule.")
      .at_least(1)
      .operational();
  section.key("max_time", train.max_time, "Saves and exits with status 75 once this command has run for so long.")
      .operational();
  section.key("log_every", train.log_every, "How often progress is reported.").operational();
  section
      .key("log_grad_norms", train.log_grad_norms,
           "Adds each parameter's gradient norm to `metrics.jsonl`. It slows the step, and needs 8 more bytes per "
           "class weight.")
      .operational();
  section.key("checkpoint_every", train.checkpoint_every, "How often the run is saved, besides at its end.")
      .operational();
  section
      .key("keep_checkpoints", train.keep_checkpoints, "How many of the newest checkpoints are kept, besides the best.")
      .at_least(1)
      .operational();
  section.key("graph", train.graph, "On a GPU, replays each step as one CUDA graph. The results are the same.")
      .operational();
}

static void describe(config::Section& section, EvalConfig& eval) {
  section
      .key("metrics", eval.metrics,
           "Any of `top1`, `top5`, `recall_at_K`, `map`, `map_at_r` and `verification`. By default `top1`; "
           "`recall_at_1` for a set with a gallery, or with classes that training lacks; and `verification` for pairs.")
      .locate(eval.metrics_place);
  section.key("every", eval.every, "How often the run is evaluated, besides at its end.");
  section.key("at_start", eval.at_start, "Also evaluates before the first step, to show what training gains.");
  section
      .key("batch_size", eval.batch_size,
           "Samples per batch, over all ranks. By default `data.batch_size` over `train.accumulate`.")
      .at_least(1);
  section.key("flip", eval.flip, "Averages the features of each image and its mirror image, as face benchmarks do.");
  section.key("fars", eval.fars, "The false accept rates at which verification gives the true accept rate.")
      .above(0)
      .below(1);
  section
      .key("best", eval.best, "A figure such as `top1` or `lfw/accuracy`. The checkpoint that is best by it is kept.")
      .locate(eval.best_place);
  section.key("lowest_is_best", eval.lowest_is_best, "For a `best` that should be low, such as a loss.");
  section.key("patience", eval.patience, "Ends the run once so many evaluations in a row have not bettered `best`.")
      .at_least(1)
      .locate(eval.patience_place);
  section.check([&eval] {
    eval.patience_place.require(!eval.patience || !eval.best.empty(), "needs eval.best, the figure to watch");
    eval.patience_place.require(!eval.patience || eval.every.steps > 0 || eval.every.seconds > 0,
                                "needs eval.every, or the run is evaluated only at its end");
  });
}

static void describe(config::Section& section, DistributedConfig& distributed) {
  section.key("timeout", distributed.timeout, "How long a rank waits for the others before it ends the job.");
  section.key("share_gpus", distributed.share_gpus,
              "Lets a host have more ranks than GPUs. That is slow, and meant for tests.");
}

static void describe(config::Section& section, RunConfig& run, const Registry& registry) {
  section.key("seed", run.seed, "Decides the first weights, the order of samples and every other random choice.")
      .at_least(0);
  section
      .choice("device", run.device,
              {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}},
              "`auto` takes the GPU if there is a usable one.")
      .operational()
      .locate(run.device_place);
  section.choice(
      "precision", run.precision,
      {{"auto", Precision::automatic}, {"bf16", Precision::bf16}, {"fp32", Precision::fp32}, {"fp64", Precision::fp64}},
      "The type that the model computes in. `auto` is `bf16` on a GPU, else `fp32`.");
  section.key("deterministic", run.deterministic, "Keeps to algorithms that give the same bits on every run.")
      .operational();
  section.key("output", run.output, "The run folder. By default `runs/` and the config file's name.").operational();
  section.key("data", run.data, "The data sets, and how their images are prepared.", registry);
  section.key("model", run.model, "The network that makes embeddings.", registry.models);
  section.key("head", run.head, "The classifier over them. Its classes are the training set's.");
  section.key("optimizer", run.optimizer, "How gradients change the weights.");
  section.key("schedule", run.schedule, "How the learning rate changes.");
  section.key("train", run.train, "The length of the run, its log and its checkpoints.");
  section.key("eval", run.eval, "What is measured on `data.eval`, and when.").operational();
  section.key("task", run.task, "What is learned.", registry.tasks);
  section.key("distributed", run.distributed, "How the ranks of a job work together.").operational();
}

void RunConfig::require_even_shares(int ranks) const {
  const int64_t batch_size = data.shared.batch_size;
  const int64_t parts = train.accumulate;
  data.shared.places.batch_size.require(
      batch_size % (ranks * parts) == 0, "is {}, which does not divide {}. Choose a multiple of {}.", batch_size,
      parts == 1   ? text("among {} ranks", ranks)
      : ranks == 1 ? text("into the {} parts of train.accumulate", parts)
                   : text("into the {} parts of train.accumulate on each of {} ranks", parts, ranks),
      ranks * parts);
}

/// Two keys that a config leaves open are on for a new run, while an older one keeps the samples and the pixels that it
/// began with. If `path` is a run's config.yaml, the run may since have been moved from its `output`.
static void settle_by_age(RunConfig& run, const config::Node& tree, const std::filesystem::path& path) {
  const RunPaths beside{path.parent_path()};
  const RunPaths own = path == beside.config() && has_dumped_config(beside.folder) ? beside : RunPaths{run.output.path};
  const bool is_new = !has_dumped_config(own.folder);
  const std::string stored = is_new ? "" : read_whole_file(own.config());
  const auto began_with = [&](std::string_view line) { return stored.find(text("\n  {}", line)) != std::string::npos; };
  DataOptions& data = run.data.shared;
  if (!data.all_formats) data.all_formats = is_new || began_with("all_formats: true");
  if (tree.find("data") != nullptr && tree.find("data")->find("scaled_decoding") != nullptr) return;
  if (is_new || began_with("scaled_decoding: training")) data.scaled_decoding = ScaledDecoding::training;
  if (began_with("scaled_decoding: always")) data.scaled_decoding = ScaledDecoding::always;
}

RunConfig read_run_config(const config::Node& tree, const std::filesystem::path& path, const Registry& registry) {
  RunConfig run;
  config::read(tree, run, registry);
  if (run.output.empty()) run.output.path = "runs" / path.stem();
  settle_by_age(run, tree, path);
  run.resolved = config::write(run, registry);
  RunConfig defaults;
  config::note_defaults(run.resolved, config::Codec<RunConfig>::bind(defaults, registry));
  return run;
}

/// A run's own `config.yaml` means the run that it lies in, wherever that was when it was written.
static void follow_moved_run(config::Node& output) {
  namespace fs = std::filesystem;
  std::error_code absent;
  const fs::path file = output.place.line > 0 ? fs::canonical(output.place.source, absent) : "";
  const RunPaths run{file.parent_path()};
  const bool is_of_a_run = file == run.config() && has_dumped_config(run.folder) &&
                           (fs::exists(run.checkpoints(), absent) || fs::exists(run.lock(), absent));
  if (!is_of_a_run || output.kind != config::Node::Kind::scalar || fs::equivalent(run.folder, output.value, absent))
    return;
  log_warning(
      "{}output is '{}', but this config belongs to the run in '{}', which is used. To write elsewhere, give "
      "output=FOLDER on the command line.",
      output.place.origin(), output.value, run.folder);
  output.value = run.folder;
}

RunConfig load_run_config(const std::filesystem::path& path, std::span<const std::string> overrides,
                          const Registry& registry) {
  config::Node tree = config::load(path, overrides);
  if (config::Node* output = tree.find("output")) follow_moved_run(*output);
  return read_training_config(tree, path, registry);
}

std::string config_reference(const Registry& registry) {
  constexpr std::string_view introduction = R"(# Config reference

Every key of a config. [Training](training.md) explains the syntax. `tessera reference` prints this page from the
declarations in the code, so change those and not the page.

- Keys marked † are operational, with all that lies below them: they may differ when a run resumes. The others are its
  recipe.
- A list may be a single value. A section with a `type` may be just the type's name, as in `schedule: constant`.
- An interval is a number of steps, or a time such as `30s`, `15m` or `2h`. 0 is never.
- A time has a unit, as in `30s`, `15m` or `2h`.
- A size is a number of bytes, or has a unit, as in `500MB` or `2GiB`.
)";
  RunConfig defaults;
  config::Section root;
  describe(root, defaults, registry);
  return text("{}{}", introduction, config::reference_tables(root));
}

}  // namespace tessera
