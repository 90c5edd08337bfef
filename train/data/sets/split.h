#pragma once

#include <tessera/train/data/dataset.h>
#include <tessera/train/files/place.h>

namespace tessera {

enum class SplitBy { samples, classes };

struct SplitOptions {
  double share = 0.1;
  SplitBy by = SplitBy::samples;
  config::Place place;
};

struct SplitSets {
  DatasetPointer kept;
  DatasetPointer held_out;
};

/// Parts a set in two: a share of each class, which leaves every class a sample, or a share of the classes, whole.
/// The labels alone decide how, so runs of any seed are judged on the same samples.
SplitSets split_dataset(const DatasetPointer& dataset, const SplitOptions& options);

}  // namespace tessera
