#include <cmath>
#include <cstdlib>

#include <sys/ioctl.h>
#include <unistd.h>

#include <tessera/train/logging/progress.h>

namespace tessera {

Metrics Progress::figures() const {
  Metrics values = meters;
  values.insert({{"epoch", epoch}, {"lr", lr}, {"samples_per_s", samples_per_second}, {"data_wait", data_wait}});
  return values;
}

std::string to_string(const Progress& progress) {
  // What matters most comes first, since a narrow terminal cuts the line short.
  return text("step {}/{}  {} left  {}  {:.0f} samples/s  data wait {:.0f}%  lr {:.3g}  epoch {:.2f}", progress.step,
              progress.total_steps, format_duration(progress.seconds_left), to_string(progress.meters),
              progress.samples_per_second, 100 * progress.data_wait, progress.lr, progress.epoch);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return text("{}s", whole);
  if (whole < 3600) return text("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return text("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return text("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

StatusLine::StatusLine(std::FILE* terminal) : terminal_(terminal) {
  outer_ = set_log_sink([this](LogLevel level, std::string_view message) {
    show("");
    if (outer_) outer_(level, message);
  });
}

StatusLine::~StatusLine() {
  show("");
  set_log_sink(outer_);
}

bool StatusLine::suits(std::FILE* stream) {
  const char* type = std::getenv("TERM");
  return isatty(fileno(stream)) == 1 && type != nullptr && std::string_view(type) != "dumb";
}

void StatusLine::show(std::string_view line) const {
  // A line that wrapped could not be taken back.
  winsize size{};
  if (ioctl(fileno(terminal_), TIOCGWINSZ, &size) == 0 && size.ws_col > 0) line = line.substr(0, size.ws_col - 1);
  std::fputs(text("\r{}\x1b[K", line).c_str(), terminal_);
  std::fflush(terminal_);
}

}  // namespace tessera
