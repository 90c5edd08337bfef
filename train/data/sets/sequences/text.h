#pragma once

#include <tessera/train/data/options.h>

namespace tessera {

struct TextDatasetOptions {
  config::Path path;
  std::string encoding;
  int64_t max_tokens = 8192;
};

void describe(config::Section& section, TextDatasetOptions& options);

/// A line per sample: tokens parted by spaces, a tab, and a label. A header may name other columns for the two.
DatasetPointer open_text(const TextDatasetOptions& options, const DatasetContext& context);

}  // namespace tessera
