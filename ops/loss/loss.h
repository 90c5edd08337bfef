#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// Computed in float32 at least, and returned in the input's type.
Tensor softmax(const Tensor& x, int64_t axis = -1);
Tensor log_softmax(const Tensor& x, int64_t axis = -1);

struct CrossEntropyOptions {
  double label_smoothing = 0;  ///< The share of each target that is spread evenly over all classes.
  bool per_sample = false;     ///< Return the [B] losses, 0 where ignored, in place of their mean.
};

/// Softmax cross-entropy of logits [B, C] with int64 labels [B]: the mean over the labels that are not -1, or 0 if
/// there are none. Any other label outside [0, C) is an error that names it. The loss of bfloat16 logits is float32.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options = {});

}  // namespace tessera
