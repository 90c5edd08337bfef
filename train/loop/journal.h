#pragma once

#include <optional>

#include <tessera/distributed/group.h>
#include <tessera/train/logging/log_file.h>
#include <tessera/train/logging/progress.h>
#include <tessera/train/recipe/task.h>
#include <tessera/train/report/events.h>
#include <tessera/train/report/run_report.h>

namespace tessera {

/// A run's account of itself: its config, log, metrics, report and TensorBoard events. Every rank has one, and rank 0's
/// holds the run folder.
class Journal {
 public:
  struct Beginning {
    const config::Node& config;
    const Dataset& training;
    uint64_t seed;
    RunSummary facts;
    int64_t step;
    int64_t total_steps;
    bool evaluates_again;  ///< The evaluation at `step` is part of the work to do.
  };

  /// Throws `InputError` on every rank if the folder cannot be had, or if some rank does not see it.
  Journal(const config::Path& output, const Group& group, ProgressSink progress);

  const RunPaths& paths() const { return paths_; }

  /// Writes the config, and drops what an earlier start recorded of the work that is still to do. Returns the last
  /// figures that stay, on rank 0.
  MetricsRecord begin(const Beginning& run);
  void record(const MetricsRecord& record);
  void show(const Progress& progress);
  /// Follows the records of an evaluation.
  void show(const Figures& figures);
  void end(bool interrupted = false);
  /// To the log file and the report alone, since whoever catches the error shows it.
  void note_error(std::string_view message);

 private:
  /// The report and the events only show what the other files hold, so a failure to write them costs a warning, and
  /// never the run.
  void update_views(const std::function<void()>& work);

  RunPaths paths_;
  ProgressSink progress_;
  std::optional<RunFolder> folder_;
  std::optional<LogFile> log_;
  std::optional<report::Report> report_;
  std::optional<report::EventFile> events_;
  bool has_warned_ = false;
};

/// The data, the model and the length of a run that trains `module`.
RunSummary summarize_run(const TaskContext& context, const nn::Module& module, int64_t total_steps);

}  // namespace tessera
