#pragma once

#include <string>
#include <vector>

#include <tessera/ops/conv/plans.h>
#include <tessera/train/config/recipe.h>
#include <tessera/train/data/dataset.h>

namespace tessera {

/// The version of the checkpoint format that this release writes, and the newest that it reads.
inline constexpr int64_t checkpoint_format = 1;

/// A checkpoint is not as it was written. An earlier one may serve instead.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// What a run was trained on.
struct DataRecord {
  uint64_t fingerprint = 0;
  int64_t samples = 0;
  int64_t classes = 0;
  SampleLayout layout;
};

struct FileRecord {
  std::string name;
  int64_t bytes = 0;
  uint32_t crc32 = 0;
  /// A shard holds the rows of the classes from `first_class` up to `end_class`, and the same rank's share of any
  /// other sharded parameter. Other files hold none.
  int64_t first_class = 0;
  int64_t end_class = 0;

  bool is_shard() const { return end_class > first_class || name.starts_with("shard-"); }
};

/// All of a checkpoint but its tensors and class names.
struct Manifest {
  int64_t step = 0;
  config::Recipe recipe;
  DataRecord data;
  RandomKey generator;
  ConvPlans conv_plans;
  std::vector<FileRecord> files;
};

/// The text of `manifest.json`, which carries the format version and a checksum of the rest.
std::string to_json(const Manifest& manifest);

/// Throws `DamagedCheckpoint`, or a plain `InputError` for a newer format. Messages name `source`.
Manifest parse_manifest(std::string_view json, const std::string& source);

/// Continues the CRC-32 (zlib's) of earlier bytes, which starts at 0.
uint32_t extend_crc32(uint32_t crc, std::string_view bytes);

}  // namespace tessera
