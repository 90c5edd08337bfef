#pragma once

#include <tessera/core/log.h>

namespace tessera::test {

/// Sends the log to a sink, for a scope.
class LogScope {
 public:
  explicit LogScope(LogSink sink) : outer_(set_log_sink(std::move(sink))) {}
  /// Appends each message to `log`, and then `end`.
  explicit LogScope(std::string& log, const char* end = "")
      : LogScope([&log, end](LogLevel, std::string_view message) { log.append(message).append(end); }) {}
  ~LogScope() { set_log_sink(std::move(outer_)); }
  LogScope(const LogScope&) = delete;
  LogScope& operator=(const LogScope&) = delete;

 private:
  LogSink outer_;
};

}  // namespace tessera::test
