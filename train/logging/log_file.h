#pragma once

#include <atomic>
#include <filesystem>
#include <memory>

#include <tessera/core/log.h>

namespace tessera {

/// While it lives, the library's messages are also appended to a file, each with its time and level.
class LogFile {
 public:
  explicit LogFile(const std::filesystem::path& path);
  ~LogFile();
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  /// To the file alone.
  void write(LogLevel level, std::string_view message) const;

 private:
  struct Writer;
  std::unique_ptr<Writer> writer_;
  LogSink outer_;
  std::atomic<bool> has_warned_ = false;
};

}  // namespace tessera
