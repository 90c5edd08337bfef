#pragma once

#include <tessera/train/data/options.h>
#include <tessera/train/data/sets/list/columns.h>

namespace tessera {

struct FeaturesOptions {
  config::Path path;    ///< A `.npy` matrix with a row for each sample.
  config::Path labels;  ///< A `.npy` vector, or a text with a row for each sample.
  list::ColumnChoice label_column;
  std::vector<std::string> ignore_labels;
};

/// Vectors that another network has made, as float32 inputs.
DatasetPointer open_features(const FeaturesOptions& options, const DatasetContext& context);

void describe(config::Section& section, FeaturesOptions& options);

}  // namespace tessera
