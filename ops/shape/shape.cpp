#include <algorithm>

#include <tessera/core/autograd.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

Tensor reshape(const Tensor& x, Shape shape) {
  if (tracing()) return traced("reshape", {x}, {}, [&] { return reshape(x, shape); });
  const Shape asked = shape;
  if (const auto open = std::find(shape.begin(), shape.end(), -1); open != shape.end()) {
    *open = 1;
    const bool determined = std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size > 0; });
    require(determined, "reshape: the shape {} does not determine its -1", asked);
    *open = x.numel() / element_count(shape);
  }
  require(element_count(shape) == x.numel(), "reshape: {} cannot take the shape {}", x, asked);
  if (shape == x.shape()) return x;
  const Tensor y = x.detach().contiguous().as_strided(shape, contiguous_strides(shape));
  record({y}, {x}, {}, [original = x.shape()](Backward& b) { b.give(0, reshape(b.grad(0), original)); });
  return y;
}

Tensor flatten(const Tensor& x, int64_t first) {
  if (x.rank() == 0) return reshape(x, {1});
  const auto split = x.shape().begin() + resolve_axis("flatten", first, x.shape());
  Shape shape(x.shape().begin(), split);
  shape.push_back(element_count({split, x.shape().end()}));
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t axis) {
  if (tracing()) return traced("unsqueeze", {x}, {{"axis", axis}}, [&] { return unsqueeze(x, axis); });
  require(-x.rank() - 1 <= axis && axis <= x.rank(), "unsqueeze: {} has no place for an axis {}", x, axis);
  if (axis < 0) axis += x.rank() + 1;
  Shape shape = x.shape();
  Strides strides = x.strides();
  shape.insert(shape.begin() + axis, 1);
  strides.insert(strides.begin() + axis, 1);
  const Tensor y = x.as_strided(shape, strides);
  record({y}, {x}, {}, [axis](Backward& b) { b.give(0, squeeze(b.grad(0), axis)); });
  return y;
}

Tensor squeeze(const Tensor& x, int64_t axis) {
  if (tracing()) return traced("squeeze", {x}, {{"axis", axis}}, [&] { return squeeze(x, axis); });
  axis = resolve_axis("squeeze", axis, x.shape());
  require(x.size(axis) == 1, "squeeze: axis {} of {} must have one element", axis, x);
  Shape shape = x.shape();
  Strides strides = x.strides();
  shape.erase(shape.begin() + axis);
  strides.erase(strides.begin() + axis);
  const Tensor y = x.as_strided(shape, strides);
  record({y}, {x}, {}, [axis](Backward& b) { b.give(0, unsqueeze(b.grad(0), axis)); });
  return y;
}

Tensor permute(const Tensor& x, Axes order) {
  if (tracing()) return traced("permute", {x}, {{"order", order}}, [&] { return permute(x, order); });
  Shape shape;
  Strides strides;
  Axes inverse(x.rank(), -1);
  for (int64_t& axis : order) {
    axis = resolve_axis("permute", axis, x.shape());
    inverse[axis] = std::ssize(shape);
    shape.push_back(x.size(axis));
    strides.push_back(x.strides()[axis]);
  }
  require(std::ssize(order) == x.rank() && std::count(inverse.begin(), inverse.end(), -1) == 0,
          "permute: {} must name each axis of {} once", order, x);
  const Tensor y = x.as_strided(shape, strides);
  record({y}, {x}, {}, [inverse](Backward& b) { b.give(0, permute(b.grad(0), inverse)); });
  return y;
}

Tensor transpose(const Tensor& x, int64_t first, int64_t second) {
  Axes order = every_axis(x.shape());
  std::swap(order[resolve_axis("transpose", first, x.shape())], order[resolve_axis("transpose", second, x.shape())]);
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  if (tracing()) return traced("expand", {x}, {}, [&] { return expand(x, shape); });
  if (shape == x.shape()) return x;
  const Tensor y = x.as_strided(shape, broadcast_strides("expand", x.shape(), x.strides(), shape));
  record({y}, {x}, {}, [original = x.shape()](Backward& b) { b.give(0, sum_to(b.grad(0), original)); });
  return y;
}

Tensor slice(const Tensor& x, int64_t axis, int64_t begin, int64_t end, int64_t step) {
  if (tracing())
    return traced("slice", {x}, {{"axis", axis}, {"begin", begin}, {"end", end}, {"step", step}},
                  [&] { return slice(x, axis, begin, end, step); });
  axis = resolve_axis("slice", axis, x.shape());
  require(step > 0, "slice: the step is {}, but must be positive", step);
  const int64_t size = x.size(axis);
  const auto clip = [size](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size); };
  Shape shape = x.shape();
  Strides strides = x.strides();
  shape[axis] = clip(end) > clip(begin) ? (clip(end) - clip(begin) - 1) / step + 1 : 0;
  if (shape[axis] > 1) strides[axis] *= step;
  const Tensor y = x.as_strided(shape, strides, clip(begin) * x.strides()[axis]);
  record({y}, {x}, {}, [=](Backward& b) {
    const Destination whole = b.destination(0);
    if (!whole.add) whole.tensor.fill(0);
    store({slice(whole.tensor, axis, begin, end, step), whole.add}, b.grad(0));
  });
  return y;
}

Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis) {
  if (tracing()) return traced("concatenate", parts, {{"axis", axis}}, [&] { return concatenate(parts, axis); });
  require(!parts.empty(), "concatenate: needs at least one tensor");
  const Tensor& first = parts.front();
  axis = resolve_axis("concatenate", axis, first.shape());
  Shape shape = first.shape();
  std::vector<int64_t> bounds{0};
  for (const Tensor& part : parts) {
    require_alike("concatenate", first, part);
    if (part.rank() == first.rank()) shape[axis] = part.size(axis);
    require(part.shape() == shape, "concatenate: {} and {} may differ only along axis {}", first, part, axis);
    bounds.push_back(bounds.back() + shape[axis]);
  }
  shape[axis] = bounds.back();

  const bool channels_last =
      !first.is_contiguous() && same_layout(first.shape(), first.strides(), channels_last_strides(first.shape()));
  const Strides strides = channels_last ? channels_last_strides(shape) : contiguous_strides(shape);
  const Tensor y = empty_strided(shape, strides, first.options());
  for (size_t i = 0; i < parts.size(); ++i) store({slice(y, axis, bounds[i], bounds[i + 1])}, parts[i]);
  record({y}, parts, {}, [axis, bounds](Backward& b) {
    for (size_t i = 0; i + 1 < bounds.size(); ++i) b.give(i, slice(b.grad(0), axis, bounds[i], bounds[i + 1]));
  });
  return y;
}

}  // namespace tessera
