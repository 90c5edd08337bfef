#include <algorithm>

#include <tessera/core/log.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/inference/source.h>
#include <tessera/train/run/folder.h>

namespace tessera {
namespace {

bool sets(std::span<const std::string> overrides, const std::string& key) {
  return std::ranges::any_of(overrides, [&](const std::string& change) { return change.starts_with(key + '='); });
}

}  // namespace

RunConfig load_saved_config(const std::filesystem::path& path, std::span<const std::string> overrides,
                            const Registry& registry, int ranks) {
  const RunPaths paths{path};
  require<InputError>(std::filesystem::exists(paths.config()),
                      "'{}' is not a run folder: it has no config.yaml. Name the `output` of a training.", path);
  RunConfig config = load_run_config(paths.config(), overrides, registry);
  config.output.path = path;  // the run may have been moved
  if (config.device == DeviceChoice::cuda && !sets(overrides, "device")) config.device = DeviceChoice::automatic;
  if (config.precision == Precision::bf16 && !sets(overrides, "precision")) config.precision = Precision::automatic;
  if (!config.eval.batch_size || !sets(overrides, "eval.batch_size")) {
    const int64_t most_per_rank = config.device != DeviceChoice::cpu && cuda_available() ? 512 : 64;
    config.eval.batch_size =
        std::min(config.eval.batch_size.value_or(config.samples_per_pass()), most_per_rank * ranks);
  }
  return config;
}

Checkpoint open_saved_checkpoint(const std::filesystem::path& path, const CheckpointChoice& choice,
                                 const Group& group) {
  using enum CheckpointChoice::Kind;
  const CheckpointStore store(RunPaths{path}.checkpoints(), group, Checkpoint::Check::network);
  if (choice.kind == step) return store.open(choice.step);
  if (const std::optional<BestRecord> record = choice.kind == last ? std::nullopt : store.best()) {
    log_info("Using the best checkpoint, of step {}: {} {:.4f}", record->step, record->metric, record->value);
    return store.open(record->step);
  }
  require<InputError>(choice.kind != best,
                      "the run in '{}' has no best checkpoint. Training keeps one if eval.best names a metric.", path);
  std::optional<Checkpoint> newest = store.open_last();
  require<InputError>(newest.has_value(), "the run in '{}' has no checkpoint yet", path);
  log_info("Using the last checkpoint, of step {}", newest->manifest().step);
  return *std::move(newest);
}

}  // namespace tessera
