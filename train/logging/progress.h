#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include <tessera/core/log.h>
#include <tessera/train/logging/metrics.h>
#include <tessera/train/logging/stopwatch.h>

namespace tessera {

/// What a run is: lines such as "Data" and "Model", each under its heading.
using RunSummary = std::vector<std::pair<std::string, std::string>>;

/// How a run stands. The figures are over the steps since the last report.
struct Progress {
  int64_t step = 0;
  int64_t total_steps = 0;
  double epoch = 0;  ///< How many are done.
  Metrics meters;
  double lr = 0;
  double samples_per_second = 0;
  double data_wait = 0;  ///< The share of the time in which the device waited for a batch.
  double seconds_left = 0;

  /// What `metrics.jsonl` keeps of it.
  Metrics figures() const;
};

std::string to_string(const Progress& progress);

/// Shows a progress line in place of the one before.
using ProgressSink = std::function<void(std::string_view line)>;

/// "42s", "3m05s", "2h10m" or "3d04h".
std::string format_duration(double seconds);

/// The last line of a terminal, rewritten in place. While it lives, the library's messages scroll past above it.
class StatusLine {
 public:
  explicit StatusLine(std::FILE* terminal);
  ~StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  /// Whether `stream` is a terminal that can erase a line.
  static bool suits(std::FILE* stream);

  void show(std::string_view line) const;

 private:
  std::FILE* terminal_;
  LogSink outer_;
};

/// Logs how a long job is getting on, such as "Embedding lfw: 4096 of 7701, 12s left". A short job logs nothing, and
/// the lines of a long one thin out to one a minute.
class ProgressLog {
 public:
  explicit ProgressLog(std::string job, double quiet_seconds = 2) : job_(std::move(job)), due_(quiet_seconds) {}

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
