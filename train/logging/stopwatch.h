#pragma once

#include <chrono>

#include <tessera/train/config/values.h>

namespace tessera {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Says when something that happens at an interval is due. Steps count from the run's start, so resuming shifts
/// nothing.
class Cadence {
 public:
  explicit Cadence(config::Interval interval) : interval_(interval) {}

  bool due(int64_t step) const {
    return interval_.seconds > 0 ? since_done_.seconds() >= interval_.seconds : falls_on(step);
  }

  /// Whether it is due at `step` in every run. An interval in time never is.
  bool falls_on(int64_t step) const { return interval_.steps > 0 && step % interval_.steps == 0; }

  /// A time counts from the end of the work, so work that outlasts its interval still leaves time to train.
  void done() { since_done_ = {}; }

 private:
  config::Interval interval_;
  Stopwatch since_done_;
};

}  // namespace tessera
