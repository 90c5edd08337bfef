#pragma once

#include <functional>

#include <tessera/train/logging/metrics.h>
#include <tessera/train/logging/progress.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {

struct TrainOptions {
  ProgressSink progress;  ///< Without one, progress goes to the log.
  /// Asked before each step. Once it says yes on any rank, all make that step, save it and return.
  std::function<bool()> stop_requested;
};

struct TrainResult {
  /// The final evaluation, of all sets; or, if there is no evaluation set or the run stopped early, the last training
  /// figures.
  MetricsRecord latest;
  bool interrupted = false;  ///< It stopped on request or at `train.max_time`, with steps left to do.
};

/// Trains as `config` says, in its run folder, from the last checkpoint there if there is one. Every rank of
/// `Group::world()` calls it.
TrainResult train(const RunConfig& config, const TrainOptions& options = {});

}  // namespace tessera
