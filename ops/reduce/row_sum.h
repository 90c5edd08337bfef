#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// The sum of the rows of a contiguous floating matrix, each times its factor if there are any, outside autograd. The
/// result and the factors have the wide type.
Tensor sum_of_rows(const Tensor& matrix, const Tensor& factors = {});

}  // namespace tessera
