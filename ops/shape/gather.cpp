#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/shape/gather.h>
#include <tessera/ops/shape/kernels.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/ops/tokens/embedding.h>

namespace tessera {
namespace {

Tensor scatter_add(const Shape& shape, int64_t axis, const Tensor& index, const Tensor& dy) {
  const Tensor dx = zeros(shape, wide_options(dy));
  Shape lines = shape;
  lines[axis] = 1;
  const kernel::Offsets<3> step{{dx.strides()[axis], index.strides()[axis], dy.strides()[axis]}};
  dispatch_floating(dy.dtype(), [&]<class T>() {
    kernel::for_each_element(dy.device(), kernel::make_walk<3>(lines, {dx.strides(), index.strides(), dy.strides()}),
                             kernel::ScatterAdd<T>{dx.data<Wide<T>>(), index.data<int64_t>(), dy.data<T>(), step,
                                                   index.size(axis), shape[axis]});
  });
  return dx;
}

}  // namespace

Tensor gather(const Tensor& x, int64_t axis, const Tensor& index) {
  if (tracing()) return traced("gather", {x, index}, {{"axis", axis}}, [&] { return gather(x, axis, index); });
  axis = resolve_axis("gather", axis, x.shape());
  require_rank("gather", "the index", index, x.rank());
  Shape shape = x.shape();
  shape[axis] = index.size(axis);
  require_exactly("gather", "the index", index, shape, {DType::int64, x.device()});

  const Tensor y = empty(shape, x.options());
  Strides lines = x.strides();
  const int64_t stride = std::exchange(lines[axis], 0);
  const auto in_range = kernel::range_check(x.device(), x.size(axis), "gather: the index {} is outside [0, {})");
  dispatch(x.dtype(), [&]<class T>() {
    kernel::for_each_element(x.device(), kernel::make_walk<3>(shape, {y.strides(), index.strides(), lines}),
                             kernel::Gather<T>{y.data<T>(), index.data<int64_t>(), x.data<T>(), stride, in_range});
  });
  record({y}, {x}, {index},
         [axis, original = x.shape()](Backward& b) { b.give(0, scatter_add(original, axis, b.saved(0), b.grad(0))); });
  return y;
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index) {
  if (tracing())
    return traced("index_select", {x, index}, {{"axis", axis}}, [&] { return index_select(x, axis, index); });
  axis = resolve_axis("index_select", axis, x.shape());
  require_rank("index_select", "the index", index, 1);
  Shape shape = x.shape();
  Strides strides(shape.size(), 0);
  shape[axis] = index.size(0);
  strides[axis] = index.strides()[0];
  const Tensor spread = index.as_strided(shape, strides);
  if (axis > 0 || x.numel() == 0 || !any_requires_grad({x})) return gather(x, axis, spread);

  // The gradient of `gather` has a thread to each column, which goes through all the indices.
  const Tensor y = gather(x.detach(), axis, spread);
  record({y}, {x}, {index}, [original = x.shape()](Backward& b) {
    const Tensor rows = empty({original[0], element_count(original) / original[0]}, wide_options(b.grad(0)));
    add_to_rows({rows}, b.saved(0).contiguous(), b.grad(0).contiguous());
    b.give(0, reshape(rows, original));
  });
  return y;
}

}  // namespace tessera
