#pragma once

#include <algorithm>

#include <tessera/train/logging/stopwatch.h>
#include <tessera/train/metrics/meters.h>

namespace tessera {

/// Measures how fast steps go, from one report to the next. The device must be idle at each call.
class ThroughputMeter {
 public:
  struct Lap {
    double seconds;
    double seconds_per_step;
    double data_wait;  ///< As a share of the time.
  };

  explicit ThroughputMeter(int64_t first_step = 0) : step_(first_step) {}

  /// `waited` is the loader's total so far.
  Lap lap(int64_t step, double waited) {
    const double seconds = watch_.seconds() - excluded_;
    const Lap lap{seconds, seconds / (step - step_), std::min((waited - waited_) / seconds, 1.0)};
    recent_.update({lap.seconds_per_step});
    watch_ = {};
    step_ = step;
    waited_ = waited;
    excluded_ = 0;
    return lap;
  }

  /// Takes time that went into something other than steps out of the present lap.
  void exclude(double seconds) { excluded_ += seconds; }

  /// How long so many more steps will take.
  double seconds_for(int64_t steps) const { return steps * recent_.mean(); }

 private:
  Stopwatch watch_;
  int64_t step_;
  double waited_ = 0;
  double excluded_ = 0;
  AverageScalarMeter recent_{4};  // seconds per step, over a few laps to steady the estimate
};

}  // namespace tessera
