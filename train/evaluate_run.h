#pragma once

#include <optional>

#include <tessera/train/registry.h>
#include <tessera/train/run/metrics_file.h>

namespace tessera {

struct EvaluateOptions {
  std::optional<int64_t> step;         ///< Of the checkpoint; the last sound one unless set.
  std::vector<std::string> overrides;  ///< Of the run's config, such as "data.eval.path=photos".
};

/// Evaluates the run in `folder`, with its own config. It needs no training data but for a `split`, and writes nothing,
/// so the run may be in progress. Every rank of `Group::world()` calls it, and takes a share of the samples.
MetricsRecord evaluate_run(const std::filesystem::path& folder, const EvaluateOptions& options = {},
                           const Registry& registry = builtin_registry());

}  // namespace tessera
