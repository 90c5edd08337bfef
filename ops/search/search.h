#pragma once

#include <tessera/ops/reduce/topk.h>

namespace tessera {

enum class Similarity { cosine, inner_product };

struct SearchOptions {
  Similarity similarity = Similarity::cosine;
  /// About the most bytes that a tile of scores takes, and likewise a piece of the gallery. 0 suits the device.
  int64_t workspace = 0;
};

/// Exact nearest neighbours: for each of `queries` [Q, D], the `k` most similar rows of `gallery` [N, D], or all if
/// there are fewer. Gives their scores and their numbers, both [Q, k], best first. Of equal scores the earlier row
/// comes first, and a NaN ranks highest.
///
/// The scores are float32, or float64 if an input is, and have no gradient. They are made a tile at a time on the
/// queries' device. The gallery may lie elsewhere, and is then streamed through that device.
TopK search(const Tensor& queries, const Tensor& gallery, int64_t k, const SearchOptions& options = {});

}  // namespace tessera
