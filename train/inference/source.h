// Where a command that trains nothing gets its config and its weights. Its `path` is a run folder, or a config file
// whose `model.weights` were trained elsewhere.
#pragma once

#include <tessera/train/checkpoint/checkpoint.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {

struct SavedRunOptions {
  CheckpointChoice checkpoint;
  std::vector<std::string> overrides;  ///< Of the run's config, such as "device=cpu".
  /// Checks the class rows on opening, so that damage to them leads to an earlier checkpoint and not to an error later.
  bool needs_class_rows = false;
};

/// The config, fit for this machine: unless the overrides insist, a run that asked for a GPU and
/// for bfloat16 takes the CPU and float32 where there is none, and `eval.batch_size` is set to what `ranks` can hold.
RunConfig load_saved_config(const std::filesystem::path& path, std::span<const std::string> overrides,
                            const Registry& registry, int ranks = 1);

/// The chosen checkpoint, of which only the needed files are checked yet. Logs which it is. There is none for a config
/// file, or if the overrides name `model.weights`.
std::optional<Checkpoint> open_saved_checkpoint(const std::filesystem::path& path, const SavedRunOptions& options,
                                                const Group& group = {});

/// Fills `network` from `model.weights`. Throws `InputError` if any of it would stay random, or if they are of
/// another architecture.
void load_outside_weights(const nn::Module& network, const RunConfig& config);

}  // namespace tessera
