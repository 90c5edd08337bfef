// Embeddings on disk: `NAME.npy`, which is float32 [N, D]; `NAME.txt`, with a line for each row's image; and a record.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tessera/core/tensor.h>
#include <tessera/train/data/sets/folder.h>
#include <tessera/train/files/file.h>
#include <tessera/train/inference/embedding_record.h>

namespace tessera {

std::filesystem::path names_path_of(std::filesystem::path npy);

/// Writes the files aside as rows arrive. Files of those names stay as they are until `finish`.
class EmbeddingWriter {
 public:
  /// Throws `InputError` if it cannot write there. Without a `provenance` it leaves no record.
  EmbeddingWriter(const std::filesystem::path& npy, int64_t width, std::optional<Provenance> provenance = {});

  void append(const Tensor& rows, const std::vector<ImageFile>& files);
  void finish();
  int64_t rows() const { return rows_; }

 private:
  std::optional<DraftFile> npy_;
  std::optional<DraftFile> names_;
  std::filesystem::path record_path_;
  std::optional<DraftFile> record_file_;
  EmbeddingRecord record_;
  int64_t width_;
  int64_t rows_ = 0;
};

struct EmbeddedFiles {
  Tensor rows;
  std::vector<ImageFile> files;  ///< With the labels and cameras of the record.
  std::optional<Provenance> provenance;
  std::filesystem::path folder;  ///< Where relative names start, if that is known.
};

/// On the CPU. Throws `InputError` unless the rows are finite, each has a name, and they are `width` long if that is
/// given.
EmbeddedFiles read_embeddings(const std::filesystem::path& npy, std::optional<int64_t> width = {});

/// If none has a class, gives each its folder, without the start that all share.
void name_classes_by_folder(std::vector<ImageFile>& files);

}  // namespace tessera
