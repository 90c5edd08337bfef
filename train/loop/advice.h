// What to tell the user when a run fails. None of it suggests what the config already does.
#pragma once

#include <string>

#include <tessera/train/recipe/task.h>

namespace tessera {

/// When memory runs out for the batches that wait their turn, or for a step.
std::string batch_memory_advice(const TaskContext& context);
std::string step_memory_advice(const TaskContext& context);

/// When a loss or a gradient is not finite.
std::string divergence_advice(const RunConfig& config);

/// What follows the error of a training sample that cannot be read; often nothing.
std::string bad_sample_advice(const TaskContext& context);

}  // namespace tessera
