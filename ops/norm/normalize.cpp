#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/norm/normalize.h>
#include <tessera/ops/norm/normalize_kernels.h>
#include <tessera/ops/rows.h>

namespace tessera {

Tensor normalize(const Tensor& x, int64_t axis) {
  if (tracing()) return traced("normalize", {x}, {{"axis", axis}}, [&] { return normalize(x, axis); });
  require_floating("normalize", x);
  return along_axis("normalize", x, axis, [](const Tensor& rows) {
    const Tensor y = empty(rows.shape(), rows.options());
    dispatch_floating(y.dtype(), [&]<class T>() {
      kernel::for_each_row(y.device(), rows_of(y), kernel::Normalize<T>{y.data<T>(), rows.data<T>(), y.size(-1)});
    });
    record({y}, {rows}, {rows}, [](Backward& b) { b.give(0, normalize_gradient(b.saved(0), b.grad(0))); });
    return y;
  });
}

Tensor normalize_gradient(const Tensor& x, const Tensor& dy) {
  require_floating("normalize_gradient", x);
  require(x.is_contiguous(), "normalize_gradient: {} must be contiguous", x);
  require_exactly("normalize_gradient", "the gradient", dy, x.shape(), x.options());
  const Tensor dense = dy.detach().contiguous();
  const Tensor dx = empty(x.shape(), x.options());
  dispatch_floating(x.dtype(), [&]<class T>() {
    kernel::for_each_row(x.device(), rows_of(x),
                         kernel::NormalizeGradient<T>{dx.data<T>(), x.data<T>(), dense.data<T>(), x.size(-1)});
  });
  return dx;
}

}  // namespace tessera
