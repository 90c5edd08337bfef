// The file `NAME.tessera.json`, which says of the embeddings beside it what their own two files cannot.
#pragma once

#include <tessera/train/inference/provenance.h>

namespace tessera {

struct EmbeddingRecord {
  uint32_t crc32 = 0;  ///< Of the values, so that a record is never taken for that of other embeddings.
  Provenance provenance;
  std::filesystem::path folder;  ///< Where the relative ones among the names start.
  /// One for each row, or none at all.
  std::vector<std::string> labels;
  std::vector<std::string> cameras;
  uint32_t names_crc32 = 0;  ///< Of the names, each with an LF.
};

std::filesystem::path record_path_of(std::filesystem::path npy);

std::string to_json(const EmbeddingRecord& record);

/// That of `npy`, if it has one. Throws `InputError` if it is damaged.
std::optional<EmbeddingRecord> read_record_of(const std::filesystem::path& npy);

}  // namespace tessera
