#include <tessera/core/kernel/launch.h>
#include <tessera/ops/reduce/kernels.h>
#include <tessera/ops/reduce/topk.h>
#include <tessera/ops/shape/gather.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

Tensor best_positions(std::string_view name, const Tensor& x, int64_t k, int64_t axis) {
  const int64_t width = x.size(resolve_axis(name, axis, x.shape()));
  require(0 <= k && k <= width, "{}: cannot take the best {} along axis {} of {}", name, k, axis, x);
  const Tensor rows = transpose(x.detach(), axis, -1).contiguous();
  Shape shape = rows.shape();
  shape.back() = k;
  const Tensor indices = empty(shape, {DType::int64, x.device()});
  dispatch(x.dtype(), [&]<class T>() {
    kernel::for_each_row(x.device(), {k > 0 ? indices.numel() / k : 0, width},
                         kernel::RankRow<T>{indices.data<int64_t>(), rows.data<T>(), width, k});
  });
  return transpose(indices, axis, -1);
}

}  // namespace

TopK topk(const Tensor& x, int64_t k, int64_t axis) {
  const Tensor indices = best_positions("topk", x, k, axis);
  return {gather(x, axis, indices), indices};
}

Tensor argmax(const Tensor& x, int64_t axis) { return squeeze(best_positions("argmax", x, 1, axis), axis); }

}  // namespace tessera
