#pragma once

#include <tessera/train/checkpoint/store.h>
#include <tessera/train/run_config.h>

namespace tessera {

/// The checkpoint that a run of `config` on `training` continues from; none if it starts afresh. Throws `InputError`,
/// naming what differs, if the checkpoint was made by another recipe or from other data.
std::optional<Checkpoint> find_resume_point(const CheckpointStore& store, const RunConfig& config,
                                            const Dataset& training);

}  // namespace tessera
