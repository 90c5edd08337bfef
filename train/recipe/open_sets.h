// How a config's `data` section becomes the sets of a run.
#pragma once

#include <tessera/distributed/group.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {

/// The config's sets, opened on every rank. Each throws `InputError` unless all ranks got the same.
DatasetPointer open_training_set(const RunConfig& config, const Group& group, Device device = Device::cpu());
std::vector<EvaluationSet> open_evaluation_sets(const RunConfig& config, const Dataset& training, const Group& group);

/// What a run trains on, without augmentation.
DatasetPointer open_plain_training_set(const RunConfig& config);

/// For a run from its first step on `device`.
LoaderOptions training_loader_options(const RunConfig& config, const Group& group, Device device);

/// If `data.train` is a folder, notes its files in the run's folder, so that the run can resume when some are lost.
void keep_roster(const RunConfig& config, const Dataset& training, bool resumes);

}  // namespace tessera
