#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/tokens/column_sums.h>
#include <tessera/ops/transformer/activation.h>
#include <tessera/ops/transformer/activation_kernels.h>

namespace tessera {
namespace {

void activate_back(Backward& b, Activation activation) {
  const Tensor& x = b.saved(0);
  const Tensor dy = aligned_rows(b.grad(0));
  const Tensor dx = empty(x.shape(), x.options());
  const kernel::Columns cut = kernel::cut_columns(x.device(), rows_of(x).count, x.size(-1), {});
  const Tensor sums = empty({1, cut.columns, cut.parts}, wide_options(x));
  dispatch_floating(x.dtype(), [&]<class T>() {
    kernel::for_each_column(x.device(), cut,
                            kernel::ActivateGradient<T>{activation, x.data<T>(), b.saved(1).data<Wide<T>>(),
                                                        dy.data<T>(), dx.data<T>(), sums.data<Wide<T>>()});
  });
  b.give(0, dx);
  finish_column_sums(b, 1, sums);
}

}  // namespace

Tensor activate(const Tensor& x, Activation activation, const Tensor& bias) {
  if (tracing())
    return traced("activate", {x, bias}, {{"activation", static_cast<int>(activation)}},
                  [&] { return activate(x, activation, bias); });
  require_floating("activate", x);
  require(x.rank() > 0, "activate: needs an axis, but got {}", x);
  if (bias.defined()) require_exactly("activate", "the bias", bias, {x.size(-1)}, wide_options(x));

  const Tensor rows = aligned_rows(x);
  const Tensor shift = bias.defined() ? aligned_rows(bias) : zeros({x.size(-1)}, wide_options(x));
  const Tensor y = empty(x.shape(), x.options());
  dispatch_floating(x.dtype(), [&]<class T>() {
    const kernel::Columns cut = kernel::cut_columns(x.device(), rows_of(x).count, x.size(-1), {});
    kernel::for_each_column(x.device(), kernel::in_short_parts(x.device(), cut),
                            kernel::Activate<T>{activation, rows.data<T>(), shift.data<Wide<T>>(), y.data<T>()});
  });
  record({y}, {rows, shift}, {rows, shift}, [activation](Backward& b) { activate_back(b, activation); });
  return y;
}

}  // namespace tessera
