#include <tessera/distributed/collectively.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/logging/configs.h>
#include <tessera/train/logging/quiet.h>
#include <tessera/train/loop/journal.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {
namespace {

/// Every rank's class rows, and the others once.
int64_t count_parameters(const nn::Module& module, const Group& group) {
  int64_t own = 0;
  for (const nn::Parameter& parameter : module.parameters()) {
    if (parameter.options().sharded || group.rank() == 0) own += parameter.master().numel();
  }
  return sum_over_ranks(group, {own}).front();
}

}  // namespace

Journal::Journal(const config::Path& output, const Group& group, ProgressSink progress)
    : paths_{output.path}, progress_(std::move(progress)) {
  on_first_rank(group, [&] {
    folder_.emplace(output);
    log_.emplace(paths_.log());
  });
  run_collectively(group, [&] {
    output.place.require(std::filesystem::exists(paths_.lock()),
                         "cannot see '{}', which rank 0 made. Choose a folder that all hosts share.", paths_.folder);
  });
}

MetricsRecord Journal::begin(const Beginning& run) {
  MetricsRecord last{.step = run.step};
  if (!folder_) return last;
  dump_config(run.config, paths_.folder);
  std::filesystem::remove(paths_.interrupted());
  for (const auto& [heading, line] : run.facts) log_info("{}: {}", heading, line);

  const int64_t first_new_step = run.evaluates_again ? run.step : run.step + 1;
  if (!metrics_suppressed()) {
    report_.emplace(paths_, report::Summary{.facts = run.facts, .step = run.step, .total_steps = run.total_steps},
                    config::to_yaml(run.config), run.training, run.seed);
    update_views([&] { events_.emplace(paths_.folder, first_new_step); });
  }
  drop_records_after(paths_.metrics(), run.step, run.evaluates_again ? Split::train : Split::eval,
                     [&](const MetricsRecord& kept) {
                       if (kept.step != last.step || kept.split != last.split) last = kept;
                       last.values.insert(kept.values.begin(), kept.values.end());  // each evaluation set has a line
                       update_views([&] {
                         report_->add(kept);
                         if (events_ && kept.step >= first_new_step) events_->add(kept);
                       });
                     });
  update_views([&] {
    report_->restore_figures();
    report_->write();
  });
  return last;
}

void Journal::record(const MetricsRecord& record) {
  append_record(paths_.metrics(), record);
  update_views([&] {
    report_->add(record);
    if (events_) events_->add(record);
  });
}

void Journal::show(const Progress& progress) {
  update_views([&] {
    report_->summary().seconds_left = progress.seconds_left;
    if (report_->due()) report_->write();
  });
  const std::string line = to_string(progress);
  if (!progress_ && !print_suppressed()) return log_message(LogLevel::info, line);
  if (log_) log_->write(LogLevel::info, line);
  if (!print_suppressed()) progress_(line);
}

void Journal::show(const Figures& figures) {
  update_views([&] {
    report_->show(figures);
    report_->write();
    for (const Picture& picture : figures.pictures) {
      if (events_) events_->add(picture, report_->summary().step);
    }
  });
}

void Journal::end(bool interrupted) {
  if (folder_ && interrupted) File(paths_.interrupted(), File::Mode::replace).sync();
  update_views([&] {
    report::Summary& summary = report_->summary();
    summary.state = summary.step < summary.total_steps ? report::State::stopped : report::State::finished;
    report_->write();
  });
}

void Journal::note_error(std::string_view message) {
  if (log_) log_->write(LogLevel::error, message);
  update_views([&] {
    report_->summary().state = report::State::failed;
    report_->summary().error = message;
    report_->write();
  });
}

void Journal::update_views(const std::function<void()>& work) {
  try {
    if (report_) work();
  } catch (const std::exception& error) {
    if (!std::exchange(has_warned_, true)) log_warning("the report and the events may be incomplete: {}", error.what());
  }
}

RunSummary summarize_run(const TaskContext& context, const nn::Module& module, int64_t total_steps) {
  const Dataset& training = *context.training;
  const int64_t batch_size = context.config.data.shared.batch_size;
  const int ranks = context.group.size();
  RunSummary summary{
      {"Data", text("{} samples in {} classes, from {}", training.size(), training.classes(), training.source())},
      {"Model", text("{} with {} parameters, in {} on {}", module.describe(), count_parameters(module, context.group),
                     context.compute.dtype, device_name(context.compute.device))},
      {"Run", text("{} steps of {} samples, in {}", total_steps, batch_size, context.config.output.path)}};
  if (ranks > 1) summary.emplace_back("Ranks", text("{}, with {} samples each", ranks, batch_size / ranks));
  return summary;
}

}  // namespace tessera
