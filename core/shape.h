#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tessera {

using Shape = std::vector<int64_t>;
/// Per axis, the distance between neighbours, in elements.
using Strides = std::vector<int64_t>;
/// Axis numbers. Negative ones count from the end.
using Axes = std::vector<int64_t>;

constexpr int max_rank = 8;

/// The product of the sizes. Throws if one is negative, or if no memory could hold that many.
int64_t element_count(const Shape& shape);

/// 0, 1, ..., one for each size of `shape`.
Axes every_axis(const Shape& shape);

/// Row-major strides.
Strides contiguous_strides(const Shape& shape);

/// Strides with axis 1 innermost and the others row-major: NHWC memory for an NCHW shape.
Strides channels_last_strides(const Shape& shape);

/// Gapless strides for `shape` that order the axes in memory as `model` does.
Strides dense_strides_like(const Shape& shape, const Strides& model);

/// Whether both put every element of `shape` in the same place.
bool same_layout(const Shape& shape, const Strides& a, const Strides& b);

/// The shape that `a` and `b` broadcast to. Errors begin with `operation`.
Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b);

/// Strides that present (`shape`, `strides`) as the larger shape `target`, by repeating elements.
Strides broadcast_strides(std::string_view operation, const Shape& shape, const Strides& strides, const Shape& target);

/// `axis` as a number from 0, or an error if `shape` has no such axis.
int64_t resolve_axis(std::string_view operation, int64_t axis, const Shape& shape);

}  // namespace tessera
