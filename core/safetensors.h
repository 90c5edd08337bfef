#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>

#include <tessera/core/tensor.h>

namespace tessera {

using TensorMap = std::map<std::string, Tensor>;
using Metadata = std::map<std::string, std::string>;

/// Hands the bytes of a safetensors file to `write`, in order. Tensors leave their device in pieces, so the host needs
/// little memory however large they are.
void write_safetensors(const std::function<void(std::span<const char>)>& write, const TensorMap& tensors,
                       const Metadata& metadata = {});

void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors, const Metadata& metadata = {});

/// A safetensors file. Opening checks the header; tensors are read on request. A fault in the file is an `InputError`.
class SafetensorsFile {
 public:
  struct Entry {
    std::string type;  ///< As the format spells it, such as "F32".
    Shape shape;
    int64_t offset;  ///< From the start of the file.
    int64_t bytes;
  };

  explicit SafetensorsFile(std::filesystem::path path);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }

  /// A CPU tensor of the stored type, except that float16 becomes float32.
  Tensor read(const std::string& name) const;
  /// Fills `target`, of any type, layout and device, in pieces. It has the stored shape.
  void read_into(const std::string& name, const Tensor& target) const;
  /// The same for a `target` that takes only the stored rows from `first_row` on.
  void read_rows_into(const std::string& name, int64_t first_row, const Tensor& target) const;

 private:
  const Entry& entry(const std::string& name) const;
  DType dtype(const std::string& name) const;

  std::filesystem::path path_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

/// Every tensor of a file, on the CPU.
TensorMap load_safetensors(const std::filesystem::path& path);

}  // namespace tessera
