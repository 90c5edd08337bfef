#include <algorithm>

#include <tessera/core/log.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/config/load.h>
#include <tessera/train/finetune/weights.h>
#include <tessera/train/inference/source.h>
#include <tessera/train/logging/run_folder.h>
#include <tessera/train/recipe/pretrained.h>

namespace tessera {
namespace {

/// Whether the overrides give a value to the key with this path, as `a.b=1` or as `a={b: 1}`.
bool sets(const config::Node& changes, std::initializer_list<std::string_view> path) {
  const config::Node* node = &changes;
  for (const std::string_view name : path) node = node != nullptr ? node->find(name) : nullptr;
  return node != nullptr && !node->is_null();
}

RunConfig load_run_folder(const RunPaths& paths, const config::Node& changes, const Registry& registry) {
  require<InputError>(std::filesystem::exists(paths.config()),
                      "'{}' is not a run folder: it has no config.yaml. Name the `output` of a training.",
                      paths.folder);
  const config::Node tree = config::load_changed(paths.config(), changes);
  RunConfig config = sets(changes, {"model", "weights"}) ? read_config_with_weights(tree, paths.config(), registry)
                                                         : read_run_config(tree, paths.config(), registry);
  config.output.path = paths.folder;  // the run may have been moved
  return config;
}

/// Such a config may leave out `data.train`, which only a `split` would open.
RunConfig load_config_file(const std::filesystem::path& path, const config::Node& changes, const Registry& registry) {
  require<InputError>(path.extension() != ".safetensors",
                      "'{}' is neither a run folder nor a config. Name it as a config's model.weights.", path);
  config::Node written = config::load_changed(path, changes);
  const config::Node* data = written.find("data");
  const bool lacks_training = data == nullptr || data->find("train") == nullptr;
  if (lacks_training) config::merge(written, config::parse_overrides({{"data.train.type=synthetic"}}));
  RunConfig config = read_config_with_weights(written, path, registry);
  for (const EvaluationSetConfig& set : config.data.eval) {
    set.place.require(!set.split || !lacks_training, "is a split, but there is no data.train");
  }
  require<InputError>(!config.model.weights.empty(),
                      "'{}' is a config without model.weights. For what it trained, name the run folder, '{}'.", path,
                      config.output.path);
  config.output.path.clear();  // nothing may be kept there
  return config;
}

}  // namespace

RunConfig load_saved_config(const std::filesystem::path& path, std::span<const std::string> overrides,
                            const Registry& registry, int ranks) {
  const config::Node changes = config::parse_overrides(overrides);
  RunConfig config = std::filesystem::is_regular_file(path) ? load_config_file(path, changes, registry)
                                                            : load_run_folder({path}, changes, registry);
  if (config.device == DeviceChoice::cuda && !sets(changes, {"device"})) config.device = DeviceChoice::automatic;
  if (config.precision == Precision::bf16 && !sets(changes, {"precision"})) config.precision = Precision::automatic;
  if (!config.eval.batch_size || !sets(changes, {"eval", "batch_size"})) {
    const int64_t most_per_rank = config.device != DeviceChoice::cpu && cuda_available() ? 512 : 64;
    config.eval.batch_size =
        std::min(config.eval.batch_size.value_or(config.samples_per_pass()), most_per_rank * ranks);
  }
  return config;
}

std::optional<Checkpoint> open_saved_checkpoint(const std::filesystem::path& path, const SavedRunOptions& options,
                                                const Group& group) {
  using enum CheckpointChoice::Kind;
  const CheckpointChoice& choice = options.checkpoint;
  if (std::filesystem::is_regular_file(path) ||
      sets(config::parse_overrides(options.overrides), {"model", "weights"})) {
    require<InputError>(choice.kind == best_or_last, "--checkpoint is for a run folder, and not for model.weights");
    return std::nullopt;
  }
  const auto check = options.needs_class_rows ? Checkpoint::Check::network_and_class_rows : Checkpoint::Check::network;
  const CheckpointStore store(RunPaths{path}.checkpoints(), group, check);
  if (choice.kind == step) return store.open(choice.step);
  if (const std::optional<BestRecord> record = choice.kind == last ? std::nullopt : store.best()) {
    log_info("Using the best checkpoint, of step {}: {} {:.4f}", record->step, record->metric, record->value);
    return store.open(record->step);
  }
  require<InputError>(
      choice.kind != best,
      "the run in '{}' has no best checkpoint. Training keeps one from its first evaluation by eval.best on.", path);
  std::optional<Checkpoint> newest = store.open_last();
  require<InputError>(newest.has_value(), "the run in '{}' has no checkpoint yet", path);
  log_info("Using the last checkpoint, of step {}", newest->manifest().step);
  return newest;
}

void load_outside_weights(const nn::Module& network, const RunConfig& config) {
  const ModelConfig& model = config.model;
  load_weights(network, model.weights, {model.weights_prefix.value_or(""), model.type, /*exact=*/true});
}

}  // namespace tessera
