// Reading a config whose `model.weights` supply the architecture, mean and deviation that it leaves open.
#pragma once

#include <tessera/train/recipe/run_config.h>

namespace tessera {

/// As `read_run_config`, with the keys that the weights decide. Where the config says otherwise it has its way, and a
/// warning gives both. Weights that are absent supply nothing, and are reported when they are loaded.
RunConfig read_config_with_weights(config::Node tree, const std::filesystem::path& path, const Registry& registry);

/// The same for a training. One that resumes, or has `train.init_from`, reads no weights, and takes those keys from
/// the run that it continues.
RunConfig read_training_config(config::Node tree, const std::filesystem::path& path, const Registry& registry);

}  // namespace tessera
