#pragma once

#include <algorithm>
#include <string>

#include <tessera/train/run/progress.h>
#include <tessera/train/run/stopwatch.h>

namespace tessera {

/// Logs how a long job is getting on, such as "Embedding lfw: 4096 of 7701, 12s left". A short job logs nothing, and
/// the lines of a long one thin out to one a minute.
class Tally {
 public:
  explicit Tally(std::string job, double quiet_seconds = 2) : job_(std::move(job)), due_(quiet_seconds) {}

  void operator()(int64_t done, int64_t total) {
    const double seconds = watch_.seconds();
    if (seconds < due_ || done <= 0 || done >= total) return;
    log_info("{}: {} of {}, {} left", job_, done, total, format_duration(seconds * (total - done) / done));
    due_ = seconds + std::clamp(seconds / 3, 2.0, 60.0);
  }

 private:
  std::string job_;
  Stopwatch watch_;
  double due_;
};

}  // namespace tessera
