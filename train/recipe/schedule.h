#pragma once

#include <tessera/train/config/section.h>

namespace tessera {

/// How far a run has come once the present step is made. Both end at 1.
struct SchedulePoint {
  double of_run;    ///< Counted from the first step.
  double of_decay;  ///< Counted from the end of the warm-up.
};

/// A config's `schedule` section.
struct Schedule {
  config::Component<double(SchedulePoint)> decay{{.type = "cosine"}};
  double warmup = 0;  ///< A share of the run if below 1, else a number of steps.

  /// What the optimiser's rate is multiplied by at `step`, which counts from 1 to `total_steps`.
  double factor(int64_t step, int64_t total_steps) const;
};

void describe(config::Section& section, Schedule& schedule);

}  // namespace tessera
