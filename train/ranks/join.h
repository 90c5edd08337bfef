// What the ranks of a job settle before they work.
#pragma once

#include <tessera/distributed/group.h>
#include <tessera/train/run_config.h>

namespace tessera {

/// Readies this process as one of `group`, and returns its device and type: sets the time-out, silences all but rank 0,
/// and deals out the GPUs. Throws `InputError` on every rank if their configs differ, or if GPUs are too few.
TensorOptions join_ranks(const RunConfig& config, const Group& group);

/// Opens a set, or none, on every rank. Throws `InputError`, naming the config's `key`, unless all got the same one.
DatasetPointer open_on_every_rank(const Group& group, const std::string& key,
                                  const std::function<DatasetPointer()>& open);

}  // namespace tessera
