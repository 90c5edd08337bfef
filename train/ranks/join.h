// What the ranks of a job settle before they work.
#pragma once

#include <tessera/distributed/group.h>
#include <tessera/train/run_config.h>

namespace tessera {

/// Readies this process as one of `group`, and returns its device and type: sets the time-out, silences all but rank 0,
/// and deals out the GPUs. Throws `InputError` on every rank if their configs differ, or if GPUs are too few.
TensorOptions join_ranks(const RunConfig& config, const Group& group);

/// The config's sets, opened on every rank. Each throws `InputError` unless all ranks got the same.
DatasetPointer open_training_set(const RunConfig& config, const Group& group);
std::vector<EvaluationSet> open_evaluation_sets(const RunConfig& config, const Dataset& training, const Group& group);

}  // namespace tessera
