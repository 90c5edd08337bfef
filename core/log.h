#pragma once

#include <functional>
#include <string_view>

#include <tessera/core/error.h>

namespace tessera {

enum class LogLevel { info, warning, error };

using LogSink = std::function<void(LogLevel level, std::string_view message)>;

/// Sends the library's messages to `sink`, one call at a time, and returns the sink that had them. The first sink
/// writes to standard error; an empty one drops everything.
LogSink set_log_sink(LogSink sink);

void log_message(LogLevel level, std::string_view message);

template <class... Args>
void log_info(detail::Pattern<Args...> pattern, const Args&... args) {
  log_message(LogLevel::info, text(pattern, args...));
}

template <class... Args>
void log_warning(detail::Pattern<Args...> pattern, const Args&... args) {
  log_message(LogLevel::warning, text(pattern, args...));
}

}  // namespace tessera
