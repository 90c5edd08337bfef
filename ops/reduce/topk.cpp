#include <tessera/core/kernel/launch.h>
#include <tessera/ops/reduce/kernels.h>
#include <tessera/ops/reduce/topk.h>
#include <tessera/ops/search/shortlist.h>
#include <tessera/ops/shape/gather.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

/// For the contiguous `rows` [R, width].
Tensor best_columns(const Tensor& rows, int64_t k) {
  if (k != 1) {
    Shortlist best(rows.size(0), rows.size(1), k, rows.options());
    best.offer(rows);
    return std::move(best).take().indices;
  }
  Tensor indices = empty({rows.size(0), 1}, {DType::int64, rows.device()});
  dispatch(rows.dtype(), [&]<class T>() {
    kernel::for_each_row(rows.device(), {rows.size(0), rows.size(1)},
                         kernel::FirstLargest<T>{indices.data<int64_t>(), rows.data<T>(), rows.size(1)});
  });
  return indices;
}

Tensor best_positions(std::string_view name, const Tensor& x, int64_t k, int64_t axis) {
  const int64_t width = x.size(resolve_axis(name, axis, x.shape()));
  require(0 <= k && k <= width, "{}: cannot take the best {} along axis {} of {}", name, k, axis, x);
  const Tensor rows = transpose(x.detach(), axis, -1).contiguous();
  Shape shape = rows.shape();
  shape.back() = 1;
  const Tensor indices = best_columns(reshape(rows, {element_count(shape), width}), k);
  shape.back() = k;
  return transpose(reshape(indices, shape), axis, -1);
}

}  // namespace

TopK topk(const Tensor& x, int64_t k, int64_t axis) {
  const Tensor indices = best_positions("topk", x, k, axis);
  return {gather(x, axis, indices), indices};
}

Tensor argmax(const Tensor& x, int64_t axis) { return squeeze(best_positions("argmax", x, 1, axis), axis); }

}  // namespace tessera
