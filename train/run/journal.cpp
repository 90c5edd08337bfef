#include <tessera/train/ranks/together.h>
#include <tessera/train/run/journal.h>
#include <tessera/train/utilities/configs.h>
#include <tessera/train/utilities/quiet.h>

namespace tessera {

Journal::Journal(const config::Path& output, const Group& group, ProgressSink progress)
    : paths_{output.path}, progress_(std::move(progress)) {
  on_first_rank(group, [&] {
    folder_.emplace(output);
    log_.emplace(paths_.log());
  });
  together(group, [&] {
    output.place.require(std::filesystem::exists(paths_.lock()),
                         "cannot see '{}', which rank 0 made. Choose a folder that all hosts share.", paths_.folder);
  });
}

void Journal::begin(const config::Node& resolved, int64_t step, Split split) const {
  if (!folder_) return;
  dump_config(resolved, paths_.folder);
  drop_records_after(paths_.metrics(), step, split);
}

void Journal::show(const Progress& progress) const {
  const std::string line = to_string(progress);
  if (!progress_ && !print_suppressed()) return log_message(LogLevel::info, line);
  if (log_) log_->write(LogLevel::info, line);
  if (!print_suppressed()) progress_(line);
}

void Journal::note_error(std::string_view message) const {
  if (log_) log_->write(LogLevel::error, message);
}

}  // namespace tessera
