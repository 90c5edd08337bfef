#pragma once

#include <tessera/core/autograd.h>

namespace tessera {

/// Adds up `partials` [sums, columns, parts] into the gradients of the vectors that are the inputs from `first` on.
void finish_column_sums(Backward& backward, size_t first, const Tensor& partials);

}  // namespace tessera
