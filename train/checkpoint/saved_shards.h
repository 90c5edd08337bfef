#pragma once

#include <tessera/core/safetensors.h>
#include <tessera/distributed/group.h>
#include <tessera/train/checkpoint/manifest.h>

namespace tessera {

/// A checkpoint's shard files as whole tensors: each is the rows of its parts, in the order of the ranks.
class SavedShards {
 public:
  SavedShards(std::filesystem::path folder, const Manifest& manifest);

  bool has(const std::string& name) const;
  /// How many rows `name` has in all.
  int64_t rows(const std::string& name) const;

  /// Fills `target` with the rows of `name` from `first` on.
  void read(const std::string& name, int64_t first, const Tensor& target) const;
  /// Fills `target` with this rank's rows: those that it wrote, or on another rank count its `class_range` of them.
  void read_share(const std::string& name, const Group& group, const Tensor& target) const;

 private:
  std::filesystem::path folder_;
  std::vector<SafetensorsFile> files_;
};

}  // namespace tessera
