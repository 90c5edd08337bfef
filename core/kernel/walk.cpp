#include <algorithm>

#include <tessera/core/kernel/walk.h>

namespace tessera::kernel {

void simplify_axes(Shape& shape, std::span<Strides> strides) {
  Axes order;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] != 1) order.push_back(axis);
  }
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return strides[0][a] < strides[0][b]; });

  Shape sizes;
  Axes kept;
  for (const int64_t axis : order) {
    const auto continues = [&](const Strides& of) { return of[axis] == of[kept.back()] * sizes.back(); };
    if (!kept.empty() && std::all_of(strides.begin(), strides.end(), continues)) {
      sizes.back() *= shape[axis];
    } else {
      kept.push_back(axis);
      sizes.push_back(shape[axis]);
    }
  }

  shape = sizes.empty() ? Shape{1} : sizes;
  for (Strides& of : strides) {
    Strides simplified(shape.size(), 1);
    for (size_t i = 0; i < kept.size(); ++i) simplified[i] = of[kept[i]];
    of = simplified;
  }
}

}  // namespace tessera::kernel
