#pragma once

#include <tessera/train/inference/saved_run.h>

namespace tessera {

struct ExportOptions {
  /// Whether an ONNX graph ends by scaling each embedding to length 1, as `SavedRun::embed` does.
  bool normalize = true;
  /// Also writes the class rows to STEM.classes.safetensors, and their names to STEM.classes.txt.
  bool classes = false;
};

/// Writes the run's network to `path`, as its extension says: .safetensors or .onnx. The run must compute in float32 on
/// the CPU. Returns the files that were written; each is put in place whole, or not at all.
std::vector<std::filesystem::path> export_run(const SavedRun& run, const std::filesystem::path& path,
                                              const ExportOptions& options = {});

/// Throws `InputError` if `export_run` could not write to `path`.
void check_export_path(const std::filesystem::path& path);

}  // namespace tessera
