#pragma once

#include <tessera/train/data/options.h>

namespace tessera {

struct RecordIoOptions {
  config::Path path;               ///< A `.rec` file, or the folder of a `train.rec`.
  std::optional<int64_t> classes;  ///< If absent, from the file `property`, or else from the labels.
  AugmentOptions augment;
};

/// Images in MXNet's RecordIO, as InsightFace or im2rec lays them out. Samples are in the order of their keys.
DatasetPointer open_recordio(const RecordIoOptions& options, const DatasetContext& context);

void describe(config::Section& section, RecordIoOptions& options);

}  // namespace tessera
