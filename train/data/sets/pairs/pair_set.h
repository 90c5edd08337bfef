#pragma once

#include <tessera/train/data/sets/image_dataset.h>
#include <tessera/train/metrics/verification.h>

namespace tessera {

/// Images without classes, and the pairs of them that verification compares.
class PairSet : public ImageDataset {
 public:
  virtual std::span<const ImagePair> pairs() const = 0;

  int64_t classes() const final { return 0; }
  int64_t label(int64_t) const final { return no_label; }

 protected:
  explicit PairSet(const DataOptions& data) : ImageDataset(data, {}) {}
};

struct PairsOptions {
  config::Path path;
  config::Path root;  ///< If empty, the folder of `path`.
};

void describe(config::Section& section, PairsOptions& options);

/// A `PairSet` from an InsightFace `.bin`, LFW's `pairs.txt`, or lines of `path path 0|1`, told apart by content.
DatasetPointer open_pairs(const PairsOptions& options, const DatasetContext& context);

}  // namespace tessera
