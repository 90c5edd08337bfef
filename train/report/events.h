#pragma once

#include <tessera/train/files/file.h>
#include <tessera/train/logging/metrics.h>
#include <tessera/train/report/figures.h>

namespace tessera::report {

/// A TensorBoard event file. Each start of a run adds one to its folder.
class EventFile {
 public:
  /// Opens with the event that makes TensorBoard forget what earlier files hold from `first_step` on.
  EventFile(const std::filesystem::path& folder, int64_t first_step);

  /// Each value as a scalar, tagged "train/NAME" or "eval/NAME".
  void add(const MetricsRecord& record) const;
  void add(const Picture& picture, int64_t step) const;

 private:
  void write_event(int64_t step, std::string_view content) const;

  File file_;
};

}  // namespace tessera::report
