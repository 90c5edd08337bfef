#pragma once

#include <tessera/train/data/options.h>

namespace tessera {

struct TarOptions {
  config::Path path;  ///< A shard, a folder of shards, or a pattern such as `faces-{0000..0099}.tar` or `faces-*.tar`.
  std::optional<std::string> label_field;      ///< If given, the label is this field of a JSON file.
  std::optional<std::string> label_extension;  ///< If absent, "cls", or "json" with a `label_field`.
  std::optional<std::string> image_extension;  ///< If absent, that of any image format.
  AugmentOptions augment;
  std::vector<std::string> ignore_labels;
};

/// WebDataset's shards: plain tar files in which KEY.jpg and KEY.cls are a sample. Samples keep the shards' order.
DatasetPointer open_tar(const TarOptions& options, const DatasetContext& context);

void describe(config::Section& section, TarOptions& options);

}  // namespace tessera
