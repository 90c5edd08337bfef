#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// Picks along `axis`: for axis 1 of a matrix, y[i][j] = x[i][index[i][j]]. The int64 `index` has the result's shape,
/// which is that of `x` on every other axis. An index outside the axis is an error that names it.
Tensor gather(const Tensor& x, int64_t axis, const Tensor& index);

/// Picks whole slices along `axis`, by an int64 `index` of one axis.
Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index);

}  // namespace tessera
