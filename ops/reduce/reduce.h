// Reductions over every axis, or over `axes`, which `keepdim` leaves in the shape with one element each.
#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// Integers and bools sum to int64.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const Axes& axes, bool keepdim = false);

/// For floating types. The mean of nothing is NaN.
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const Axes& axes, bool keepdim = false);

/// A NaN wins, equal extremes share the gradient, and an empty axis is an error.
Tensor max(const Tensor& x);
Tensor max(const Tensor& x, const Axes& axes, bool keepdim = false);
Tensor min(const Tensor& x);
Tensor min(const Tensor& x, const Axes& axes, bool keepdim = false);

/// The gradient of broadcasting from `shape`, for use in gradient closures. A sum of bfloat16 values stays float32.
Tensor sum_to(const Tensor& gradient, const Shape& shape);

}  // namespace tessera
