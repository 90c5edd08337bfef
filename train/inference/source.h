// Where a command that trains nothing gets its config and its weights.
#pragma once

#include <tessera/train/checkpoint/checkpoint.h>
#include <tessera/train/checkpoint/choice.h>
#include <tessera/train/run_config.h>

namespace tessera {

struct SavedRunOptions {
  CheckpointChoice checkpoint;
  std::vector<std::string> overrides;  ///< Of the run's config, such as "device=cpu".
};

/// The config of the run in `path`, fit for this machine: unless the overrides insist, a run that asked for a GPU and
/// for bfloat16 takes the CPU and float32 where there is none, and `eval.batch_size` is set to what `ranks` can hold.
RunConfig load_saved_config(const std::filesystem::path& path, std::span<const std::string> overrides,
                            const Registry& registry, int ranks = 1);

/// The chosen checkpoint of the run in `path`, of which only the network's files are checked yet. Logs which it is.
Checkpoint open_saved_checkpoint(const std::filesystem::path& path, const CheckpointChoice& choice,
                                 const Group& group = {});

}  // namespace tessera
