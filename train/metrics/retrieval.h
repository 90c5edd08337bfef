#pragma once

#include <tessera/core/tensor.h>
#include <tessera/distributed/group.h>

namespace tessera {

struct RecallOptions {
  /// Queries are scored a block at a time, in at most this many bytes or else one by one, so memory grows with N and
  /// not with its square.
  int64_t workspace = int64_t{256} << 20;
  Group group;  ///< Its ranks, which all have every sample, split the queries.
};

/// The share of samples whose nearest other sample, by the cosine between `embeddings` [N, D], has the same label.
/// A sample that has a negative label, or is alone in its class, can be a neighbour but is no query.
double recall_at_1(const Tensor& embeddings, const Tensor& labels, const RecallOptions& options = {});

}  // namespace tessera
