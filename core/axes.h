#pragma once

#include <numeric>

#include <tessera/core/shape.h>

namespace tessera {

/// 0, 1, ..., one for each size of `shape`.
inline Axes every_axis(const Shape& shape) {
  Axes axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace tessera
