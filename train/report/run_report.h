#pragma once

#include <tessera/train/logging/metrics.h>
#include <tessera/train/logging/run_folder.h>
#include <tessera/train/logging/stopwatch.h>
#include <tessera/train/report/page.h>

namespace tessera::report {

/// A run's `report.html`. Neither its memory nor the cost of writing it grows with the run.
class Report {
 public:
  /// Reads a few samples of `training`, and writes nothing yet.
  Report(RunPaths paths, Summary summary, std::string_view config, const Dataset& training, uint64_t seed);

  Summary& summary() { return summary_; }
  void add(const MetricsRecord& record);
  /// Replaces the task's figures, and saves its pictures.
  void show(const Figures& figures);
  /// Takes over the figures of an earlier start, unless they are of steps that are to be done again.
  void restore_figures();

  /// Whether the page has stood for some seconds, and for a hundred times as long as it took to write.
  bool due() const;
  void write();

 private:
  RunPaths paths_;
  Summary summary_;
  Histories training_;
  Histories evaluation_;
  std::string figures_;
  std::string fixed_sections_;
  Stopwatch since_written_;
  double seconds_to_write_ = 0;
};

}  // namespace tessera::report
