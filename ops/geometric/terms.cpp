// The two operators from which the paper composes the activation.
#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/geometric/geometric.h>
#include <tessera/ops/geometric/positions.h>
#include <tessera/ops/geometric/terms_kernels.h>
#include <tessera/ops/rows.h>

namespace tessera {
namespace {

Tensor apply_window(const Tensor& input, int64_t offset, bool adjoint) {
  const Tensor from = input.detach().contiguous();
  const Tensor to = empty(from.shape(), from.options());
  dispatch_floating(to.dtype(), [&]<class T>() {
    kernel::for_each_row(to.device(), rows_of(to),
                         kernel::WindowSum<T>{to.data<T>(), from.data<T>(), to.size(-2), to.size(-1), offset, adjoint});
  });
  return to;
}

}  // namespace

std::pair<Tensor, Tensor> log_sigmoid(const Tensor& x) {
  require_floating("log_sigmoid", x);
  const Tensor dense = x.contiguous();
  const Tensor positive = empty(x.shape(), x.options());
  const Tensor negative = empty(x.shape(), x.options());
  dispatch_floating(x.dtype(), [&]<class T>() {
    kernel::for_each_index(x.device(), x.numel(),
                           kernel::LogSigmoid<T>{positive.data<T>(), negative.data<T>(), dense.data<T>()});
  });
  record({positive, negative}, {dense}, {dense}, [](Backward& b) {
    const Tensor& z = b.saved(0);
    const Tensor d_positive = b.grad(0).contiguous();
    const Tensor d_negative = b.grad(1).contiguous();
    const Tensor dz = empty(z.shape(), z.options());
    dispatch_floating(z.dtype(), [&]<class T>() {
      kernel::for_each_index(
          z.device(), z.numel(),
          kernel::LogSigmoidGradient<T>{dz.data<T>(), z.data<T>(), d_positive.data<T>(), d_negative.data<T>()});
    });
    b.give(0, dz);
  });
  return {positive, negative};
}

Tensor window_sum(const Tensor& csum, int64_t offset) {
  require_floating("window_sum", csum);
  require(csum.rank() >= 2, "window_sum: needs [..., queries, keys], but got {}", csum);
  require_queries_among_keys("window_sum", csum.size(-2), csum.size(-1), offset);
  const Tensor sums = apply_window(csum, offset, false);
  record({sums}, {csum}, {}, [offset](Backward& b) { b.give(0, apply_window(b.grad(0), offset, true)); });
  return sums;
}

}  // namespace tessera
