// The Encoding layer on tensor cores: bfloat16, with D a multiple of 8. No size is 0.
#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// From checked descriptors [B, N, D], codewords [K, D] and scales [K].
Tensor encode_on_tensor_cores(const Tensor& x, const Tensor& codewords, const Tensor& scale);

}  // namespace tessera
