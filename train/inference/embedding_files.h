// Embeddings on disk: `NAME.npy`, which is float32 [N, D], and `NAME.txt`, with a line for each row's image.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tessera/core/tensor.h>
#include <tessera/train/data/sets/folder.h>
#include <tessera/train/files/file.h>

namespace tessera {

std::filesystem::path names_path_of(std::filesystem::path npy);

/// Writes the two files aside as rows arrive. Files of those names stay as they are until `finish`.
class EmbeddingWriter {
 public:
  /// Throws `InputError` if it cannot write there.
  EmbeddingWriter(const std::filesystem::path& npy, int64_t width);

  void append(const Tensor& rows, const std::vector<ImageFile>& files);
  void finish();
  int64_t rows() const { return rows_; }

 private:
  std::optional<DraftFile> npy_;
  std::optional<DraftFile> names_;
  int64_t width_;
  int64_t rows_ = 0;
};

struct EmbeddedFiles {
  Tensor rows;
  std::vector<ImageFile> files;
};

/// On the CPU. Throws `InputError` unless the rows are finite and `width` long, and each has a name.
EmbeddedFiles read_embeddings(const std::filesystem::path& npy, int64_t width);

}  // namespace tessera
