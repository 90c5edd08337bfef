#include <algorithm>
#include <numeric>

#include <tessera/core/error.h>
#include <tessera/core/shape.h>

namespace tessera {
namespace {

Strides strides_in_order(const Shape& shape, const Axes& outermost_first) {
  element_count(shape);  // rules out an overflow below
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t position = shape.size(); position-- > 0;) {
    strides[outermost_first[position]] = stride;
    stride *= std::max<int64_t>(shape[outermost_first[position]], 1);
  }
  return strides;
}

}  // namespace

int64_t element_count(const Shape& shape) {
  constexpr int64_t limit = int64_t{1} << 56;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    require(size >= 0, "the shape {} has a negative size", shape);
    require(size <= limit / count, "the shape {} has too many elements", shape);
    empty |= size == 0;
    count *= std::max<int64_t>(size, 1);
  }
  return empty ? 0 : count;
}

Axes every_axis(const Shape& shape) {
  Axes axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Strides contiguous_strides(const Shape& shape) { return strides_in_order(shape, every_axis(shape)); }

Strides channels_last_strides(const Shape& shape) {
  Axes order = every_axis(shape);
  if (order.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return strides_in_order(shape, order);
}

Strides dense_strides_like(const Shape& shape, const Strides& model) {
  // Repeated axes and axes of one element say nothing about the order, so they keep their positions.
  Axes positions;
  for (const int64_t axis : every_axis(shape)) {
    if (shape[axis] > 1 && model[axis] != 0) positions.push_back(axis);
  }
  Axes sorted = positions;
  std::stable_sort(sorted.begin(), sorted.end(), [&](int64_t a, int64_t b) { return model[a] > model[b]; });
  Axes order = every_axis(shape);
  for (size_t i = 0; i < positions.size(); ++i) order[positions[i]] = sorted[i];
  return strides_in_order(shape, order);
}

bool same_layout(const Shape& shape, const Strides& a, const Strides& b) {
  if (element_count(shape) == 0) return true;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    require(size == shorter[i] || size == 1 || shorter[i] == 1, "{}: the shapes {} and {} do not broadcast", operation,
            a, b);
    if (size == 1) size = shorter[i];
  }
  return result;
}

Strides broadcast_strides(std::string_view operation, const Shape& shape, const Strides& strides, const Shape& target) {
  require(broadcast_shapes(operation, shape, target) == target, "{}: the shape {} does not broadcast to {}", operation,
          shape, target);
  Strides result(target.size(), 0);
  for (size_t i = 0; i < shape.size(); ++i) result[target.size() - shape.size() + i] = shape[i] == 1 ? 0 : strides[i];
  return result;
}

int64_t resolve_axis(std::string_view operation, int64_t axis, const Shape& shape) {
  const auto rank = std::ssize(shape);
  require(-rank <= axis && axis < rank, "{}: the shape {} has no axis {}", operation, shape, axis);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace tessera
