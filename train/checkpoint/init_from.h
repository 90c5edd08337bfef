#pragma once

#include <tessera/train/checkpoint/checkpoint.h>
#include <tessera/train/config/values.h>

namespace tessera {

/// Gives `module` the weights in `source`, which is a checkpoint, or a run that stands for its last one. A class of
/// `training` gets the rows that its name had there, or else keeps its own. Logs how many were kept, new and dropped.
void init_from(const config::Path& source, const nn::Module& module, const Dataset& training, const Group& group);

}  // namespace tessera
