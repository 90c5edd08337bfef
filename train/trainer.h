#pragma once

#include <functional>
#include <string_view>

#include <tessera/train/run/metrics_file.h>
#include <tessera/train/run_config.h>

namespace tessera {

/// Shows a progress line in place of the one before.
using ProgressSink = std::function<void(std::string_view line)>;

/// Trains as `config` says, in its run folder, from the last checkpoint there if there is one. Returns the final
/// evaluation; or, if there is no evaluation set or the run stopped at `train.stop_at`, the last training figures.
/// Progress goes to `progress`, or else to the log.
MetricsRecord train(const RunConfig& config, const ProgressSink& progress = {});

}  // namespace tessera
