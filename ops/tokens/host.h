// The host's side of kernels.h.
#pragma once

#include <tessera/core/autograd.h>
#include <tessera/ops/tokens/kernels.h>
#include <tessera/ops/tokens/mask.h>

namespace tessera {

/// `mask`, checked and laid over the rows of `x`, for `columns` columns of each.
kernel::Mask mask_over(std::string_view operation, const DropoutMask& mask, const Tensor& x, int64_t columns);

/// Adds up `partials` [sums, columns, parts] into the gradients of the vectors that are the inputs from `first` on.
void finish_column_sums(Backward& backward, size_t first, const Tensor& partials);

}  // namespace tessera
