// WebDataset's convention: the members of a shard that differ only in their extension are one sample.
#pragma once

#include <tessera/train/data/sets/tar/tar.h>

namespace tessera::tar {

struct Sample {
  std::string name;  ///< Of its image.
  int64_t offset;    ///< Of the image's member, headers and data.
  uint32_t bytes;
  std::optional<std::string> label;
};

/// Samples that lack an image or a label that can be used.
struct Faults {
  int64_t count = 0;
  std::string first;  ///< Its name and the reason.
};

struct ShardContents {
  std::vector<Sample> samples;
  Faults faults;
};

/// Throws `InputError` if the archive itself cannot be read. `key` is the set's place in the config, for messages.
ShardContents read_shard(const std::filesystem::path& path, const TarOptions& options, const std::string& key);

}  // namespace tessera::tar
