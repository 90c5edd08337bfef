#pragma once

#include <tessera/core/copy.h>

namespace tessera {

/// The matrix product over the last two axes; the others broadcast. As in NumPy, an operand of one axis is a vector.
Tensor matmul(const Tensor& a, const Tensor& b);

/// x . weight^T + bias, for x [..., in], weight [out, in] and an optional bias [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// Writes [..., M, K] times [..., K, N], with equal leading axes, to `destination`, outside autograd. A product of
/// bfloat16 matrices reaches a float32 destination without being rounded.
void multiply_into(const Destination& destination, const Tensor& a, const Tensor& b);

}  // namespace tessera
