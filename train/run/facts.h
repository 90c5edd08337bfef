// What a run says of itself as it begins, and as it ends. Every rank makes these calls.
#pragma once

#include <tessera/train/run/progress.h>
#include <tessera/train/tasks/task.h>

namespace tessera {

/// The data, the model and the length of a run that trains `module`.
Facts facts_of(const TaskContext& context, const nn::Module& module, int64_t total_steps);

/// Warns of each of the context's sets in which samples were skipped.
void report_skipped_samples(const TaskContext& context);

}  // namespace tessera
