#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

struct TopK {
  Tensor values;
  Tensor indices;  ///< int64
};

/// The `k` largest elements along `axis`, largest first. A NaN ranks highest, and of equal values the earlier comes
/// first. It reads the input once, whatever `k` is.
TopK topk(const Tensor& x, int64_t k, int64_t axis = -1);

/// The int64 position of the first largest element along `axis`, which leaves the shape.
Tensor argmax(const Tensor& x, int64_t axis = -1);

}  // namespace tessera
