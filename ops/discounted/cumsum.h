#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// y[t] = x[0] + ... + x[t] along `axis`, of a floating tensor. The running sum is a double in every type.
Tensor cumsum(const Tensor& x, int64_t axis = -1);

}  // namespace tessera
