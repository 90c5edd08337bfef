#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// The share of samples whose label is among their first `k` guesses, or among all of them if there are fewer.
/// `guesses` is int64 [N, K], best first, and `labels` int64 [N]. Samples with a negative label are left out.
double top_k_accuracy(const Tensor& guesses, const Tensor& labels, int64_t k);

}  // namespace tessera
