#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// Values in float32 or float64, and the same in the type that products read. To autograd the two are one tensor, as
/// a parameter and its compute copy are: a product adds straight to the wide gradient, with no cast and no rounding.
struct Rounded {
  Rounded(Tensor values, const Tensor& rounded_values) : wide(std::move(values)), narrow(rounded_values.detach()) {
    narrow.variable() = wide.variable();
  }
  Rounded(const Tensor& values, DType dtype) : Rounded(values, values.detach().to(dtype)) {}

  Tensor wide;
  Tensor narrow;
};

}  // namespace tessera
