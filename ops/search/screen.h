// Selection for a GPU, whose every step is parallel and takes the same time on any data. A row's best k lie in the k
// groups of 16 scores that have the highest maxima. So one pass takes the maxima, the best groups are chosen in the
// same way, and only those are looked at again. A GEMM then need store no scores but the maxima.
//
// Each function gives the best k of each row, as `topk` chooses them, but in the order of their columns.
#pragma once

#include <tessera/ops/reduce/topk.h>

namespace tessera {

/// Of the contiguous `scores` [rows, at least k], for a positive k.
TopK screen_scores(const Tensor& scores, int64_t k);

/// Rows to search among. A score is (query . row) * factor + offset.
struct Candidates {
  Tensor rows;     ///< [N, D]
  Tensor factors;  ///< [N], positive; optional, like the next.
  Tensor offsets;
};

/// Whether `screen_products` can take these, and would be faster than storing their scores.
bool repays_screening(const Tensor& queries, const Candidates& candidates, int64_t k);

/// Of the scores of bfloat16 or float32 queries and rows, of which it holds about `workspace` bytes.
///
/// Float32 is screened in bfloat16, with some groups to spare, and takes no factors or offsets. A bound on the rounding
/// error then proves for each query that no other group matters. Where it cannot, as among nearly equal rows, the query
/// gets all its float32 scores. The host reads which those are.
TopK screen_products(const Tensor& queries, const Candidates& candidates, int64_t k, int64_t workspace);

/// All the scores, [queries, N].
Tensor all_scores(const Tensor& queries, const Candidates& candidates);

}  // namespace tessera
