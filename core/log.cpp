#include <cstdio>
#include <mutex>

#include <tessera/core/escape.h>
#include <tessera/core/log.h>

namespace tessera {
namespace {

void write_to_standard_error(LogLevel level, std::string_view message) {
  std::fputs(text("{}{}\n", level == LogLevel::warning ? "warning: " : "", message).c_str(), stderr);
}

struct Log {
  std::recursive_mutex mutex;  // a sink may itself log
  LogSink sink = write_to_standard_error;
};

Log& the_log() {
  static Log log;
  return log;
}

}  // namespace

LogSink set_log_sink(LogSink sink) {
  const std::scoped_lock lock(the_log().mutex);
  return std::exchange(the_log().sink, std::move(sink));
}

void log_message(LogLevel level, std::string_view message) {
  const std::scoped_lock lock(the_log().mutex);
  if (the_log().sink) the_log().sink(level, escape_controls(message, "\n\t"));  // it may name a user's files
}

}  // namespace tessera
