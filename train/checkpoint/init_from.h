#pragma once

#include <tessera/distributed/group.h>
#include <tessera/nn/module.h>
#include <tessera/train/config/values.h>
#include <tessera/train/data/dataset.h>

namespace tessera {

/// Gives `module` the weights of `source`: a checkpoint, or a run that stands for its last one. A class of `training`
/// gets the rows that its name had there, or else keeps its own. All ranks call it.
void init_from(const config::Path& source, const nn::Module& module, const Dataset& training, const Group& group);

}  // namespace tessera
