#pragma once

#include <tessera/train/inference/source.h>
#include <tessera/train/logging/metrics.h>

namespace tessera {

/// Evaluates the run folder `path` with its own config, or the `model.weights` of the config file `path`. It needs no
/// training data but for a `split`, and writes nothing, so the run may be in progress. Every rank of `Group::world()`
/// calls it, and takes a share of the samples.
MetricsRecord evaluate_run(const std::filesystem::path& path, const SavedRunOptions& options = {},
                           const Registry& registry = builtin_registry());

}  // namespace tessera
