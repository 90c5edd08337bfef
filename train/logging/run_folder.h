#pragma once

#include <filesystem>
#include <optional>

#include <tessera/train/config/values.h>
#include <tessera/train/files/file.h>

namespace tessera {

/// Where the parts of a run lie.
struct RunPaths {
  std::filesystem::path folder;

  std::filesystem::path config() const { return folder / "config.yaml"; }
  std::filesystem::path log() const { return folder / "train.log"; }
  std::filesystem::path metrics() const { return folder / "metrics.jsonl"; }
  std::filesystem::path report() const { return folder / "report.html"; }
  std::filesystem::path figures() const { return folder / ".report-figures"; }
  std::filesystem::path roster() const { return folder / ".roster"; }
  std::filesystem::path checkpoints() const { return folder / "checkpoints"; }
  std::filesystem::path interrupted() const { return folder / "interrupted"; }
  std::filesystem::path lock() const { return folder / ".tessera-lock"; }
};

/// The sole right to write a run's folder, for as long as this object lives.
class RunFolder {
 public:
  /// Creates the folder if need be. Throws `InputError` if that fails, if another run holds it, or if it has files of
  /// someone else's that a run would overwrite.
  explicit RunFolder(const config::Path& output);

  const RunPaths& paths() const { return paths_; }

 private:
  RunPaths paths_;
  std::optional<File> lock_;
};

}  // namespace tessera
