#pragma once

#include <tessera/train/tasks/task.h>

namespace tessera {

/// Gives a new run's `module` what `train.init_from` or else `model.weights` names, if anything. All ranks call it.
///
/// `train.init_from` is a checkpoint, or a run that stands for its last one. A class gets the rows that its name had
/// there, or else keeps its own.
void load_first_weights(const nn::Module& module, const TaskContext& context);

}  // namespace tessera
