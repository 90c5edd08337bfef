#pragma once

#include <tessera/train/checkpoint/store.h>

namespace tessera {

/// The run that wants to go on from a checkpoint.
struct ResumeOptions {
  const config::Node& config;  ///< Written with every key, and with its defaults noted.
  std::filesystem::path output;
  config::Place data_place;            ///< Where the config names the training set.
  std::vector<std::string> free_keys;  ///< Keys of the recipe that may differ all the same.
};

/// The checkpoint that a run on `training` continues from; none if it starts afresh. Throws `InputError`, naming what
/// differs, if the checkpoint was made by another recipe or from other data.
std::optional<Checkpoint> find_resume_point(const CheckpointStore& store, const ResumeOptions& run,
                                            const Dataset& training);

}  // namespace tessera
