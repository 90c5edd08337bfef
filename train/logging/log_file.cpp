#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>

#include <tessera/core/escape.h>
#include <tessera/train/logging/log_file.h>

namespace tessera {

struct LogFile::Writer : spdlog::logger {
  using logger::logger;
};

LogFile::LogFile(const std::filesystem::path& path) {
  try {
    writer_ = std::make_unique<Writer>("train", std::make_shared<spdlog::sinks::basic_file_sink_mt>(path.string()));
  } catch (const spdlog::spdlog_ex& error) {
    throw Error(error.what());
  }
  writer_->set_pattern("%Y-%m-%d %H:%M:%S %-7l %v");
  writer_->flush_on(spdlog::level::info);  // the last lines before a crash matter most
  // The log only repeats what is shown, so a run goes on without it. spdlog would complain on standard error.
  writer_->set_error_handler([this](const std::string& cause) {
    if (!has_warned_.exchange(true) && outer_) outer_(LogLevel::warning, "the log file may be incomplete: " + cause);
  });
  outer_ = set_log_sink([this](LogLevel level, std::string_view message) {
    write(level, message);
    if (outer_) outer_(level, message);
  });
}

LogFile::~LogFile() { set_log_sink(outer_); }

void LogFile::write(LogLevel level, std::string_view message) const {
  constexpr spdlog::level::level_enum levels[] = {spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  const std::string line = escape_controls(message, "\n\t");
  writer_->log(levels[static_cast<int>(level)], spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace tessera
