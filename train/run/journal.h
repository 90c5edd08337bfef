#pragma once

#include <optional>

#include <tessera/distributed/group.h>
#include <tessera/train/run/folder.h>
#include <tessera/train/run/log_file.h>
#include <tessera/train/run/metrics_file.h>
#include <tessera/train/run/progress.h>

namespace tessera {

/// A run's account of itself: its config, log and metrics. Every rank has one, and rank 0's holds the run folder.
class Journal {
 public:
  /// Throws `InputError` on every rank if the folder cannot be had, or if some rank does not see it.
  Journal(const config::Path& output, const Group& group, ProgressSink progress);

  const RunPaths& paths() const { return paths_; }

  /// Writes the config, and drops the metrics that an earlier start recorded after `step` and `split`.
  void begin(const config::Node& resolved, int64_t step, Split split) const;
  void record(const MetricsRecord& record) const { append_record(paths_.metrics(), record); }
  void show(const Progress& progress) const;
  /// To the log file alone, since whoever catches the error shows it.
  void note_error(std::string_view message) const;

 private:
  RunPaths paths_;
  ProgressSink progress_;
  std::optional<RunFolder> folder_;
  std::optional<LogFile> log_;
};

}  // namespace tessera
