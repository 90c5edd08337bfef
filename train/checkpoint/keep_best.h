#pragma once

#include <tessera/train/checkpoint/store.h>
#include <tessera/train/run/metrics_file.h>
#include <tessera/train/tasks/task.h>

namespace tessera {

/// Throws `InputError` if `eval.best` is set, but to none of the `figures` that the run measures.
void require_best_among(const RunConfig& config, const std::vector<std::string>& figures);

/// If `evaluation` beats the store's best by `eval.best`, has `save` make sure of its step's checkpoint, and makes that
/// the best. Every rank calls it.
void keep_if_best(const MetricsRecord& evaluation, const TaskContext& context, const CheckpointStore& store,
                  const std::function<void()>& save);

}  // namespace tessera
