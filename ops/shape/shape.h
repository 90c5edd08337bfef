// Operators that rearrange elements. All but `concatenate` return a view of the same memory where they can.
#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// The elements in row-major order, in a new shape, of which one size may be -1. Copies unless `x` is contiguous.
Tensor reshape(const Tensor& x, Shape shape);
/// Joins the axes from `first` on.
Tensor flatten(const Tensor& x, int64_t first = 0);
/// Inserts an axis of one element, which becomes axis `axis`.
Tensor unsqueeze(const Tensor& x, int64_t axis);
/// Removes an axis of one element.
Tensor squeeze(const Tensor& x, int64_t axis);

/// Axis i of the result is axis `order[i]` of `x`.
Tensor permute(const Tensor& x, Axes order);
Tensor transpose(const Tensor& x, int64_t first = -2, int64_t second = -1);

/// Broadcasts to `shape`.
Tensor expand(const Tensor& x, const Shape& shape);

/// Positions begin, begin + step, ... before `end` along `axis`. As in Python, negative bounds count from the end, and
/// bounds past either end are clipped.
Tensor slice(const Tensor& x, int64_t axis, int64_t begin, int64_t end, int64_t step = 1);

Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis = 0);

}  // namespace tessera
