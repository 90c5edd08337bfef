// The three passes of a checked convolution, outside autograd. Each takes the fastest kernel for its device.
#pragma once

#include <tessera/core/autograd.h>
#include <tessera/ops/conv/conv.h>

namespace tessera::conv {

Tensor output(const Tensor& x, const Tensor& weight, const Shape& shape, const ConvOptions& options);
/// For the operation's input 0, which has `shape`.
void give_input_gradient(Backward& backward, const Shape& shape, const Tensor& weight, const Tensor& dy,
                         const ConvOptions& options);
void store_filter_gradient(const Destination& to, const Tensor& x, const Tensor& dy, const ConvOptions& options);

}  // namespace tessera::conv
