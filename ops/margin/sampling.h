#pragma once

#include <tessera/ops/margin/head.h>

namespace tessera {

/// The classes that a shard scores under Partial FC, as int64 rows of the shard, each at most once. Its size is fixed:
/// first a slot per sample, for its label, and then one per block of classes that the shard meets. Unused slots
/// hold -1.
Tensor sample_classes(const Tensor& labels, const ClassShard& shard, const Sampling& sampling);

}  // namespace tessera
