#pragma once

#include <memory>

#include <tessera/train/finetune/names.h>

namespace tessera {

/// The tensors of one safetensors file, or of sharded ones. Any fault is an `InputError`.
class WeightFiles {
 public:
  /// `named` is as `locate_weights` takes it. Only the tensors whose names begin with the part `prefix` are seen.
  explicit WeightFiles(const std::filesystem::path& named, const std::string& prefix = "");

  /// The file, or the index of the shards.
  const std::filesystem::path& path() const { return path_; }
  const TensorShapes& shapes() const { return shapes_; }
  const Metadata& metadata() const { return metadata_; }

  Tensor read(const StoredTensor& stored) const;

 private:
  void add(const std::filesystem::path& path);
  void add_shards();

  std::filesystem::path path_;
  std::map<std::string, std::shared_ptr<const SafetensorsFile>> files_;  // by tensor
  TensorShapes shapes_;
  Metadata metadata_;
};

}  // namespace tessera
