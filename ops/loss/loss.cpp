#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/loss/kernels.h>
#include <tessera/ops/loss/loss.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/rows.h>

namespace tessera {
namespace {

Tensor softmax_of_rows(const Tensor& x, bool logarithm) {
  const Tensor y = empty(x.shape(), x.options());
  dispatch_floating(x.dtype(), [&]<class T>() {
    kernel::for_each_row(x.device(), rows_of(x), kernel::Softmax<T>{y.data<T>(), x.data<T>(), x.size(-1), logarithm});
  });
  record({y}, {x}, {y}, [logarithm](Backward& b) {
    const Tensor dy = b.grad(0).contiguous();
    const Tensor dx = empty(dy.shape(), dy.options());
    dispatch_floating(dy.dtype(), [&]<class T>() {
      kernel::for_each_row(
          dy.device(), rows_of(dy),
          kernel::SoftmaxGradient<T>{dx.data<T>(), b.saved(0).data<T>(), dy.data<T>(), dy.size(-1), logarithm});
    });
    b.give(0, dx);
  });
  return y;
}

Tensor sample_losses(const Tensor& logits, const Tensor& labels, double smoothing) {
  const kernel::Rows rows{logits.size(0), logits.size(1)};
  const Tensor losses = empty({rows.count}, wide_options(logits));
  const auto in_range =
      kernel::range_check(logits.device(), rows.width, "cross_entropy: the label {} is neither -1 nor in [0, {})");
  dispatch_floating(logits.dtype(), [&]<class T>() {
    kernel::for_each_row(logits.device(), rows,
                         kernel::CrossEntropy<T>{losses.data<Wide<T>>(), logits.data<T>(), labels.data<int64_t>(),
                                                 rows.width, Wide<T>(smoothing), in_range});
  });
  record({losses}, {logits}, {logits, labels}, [rows, smoothing](Backward& b) {
    const Tensor of_losses = b.grad(0).contiguous();
    const Tensor dx = empty(b.saved(0).shape(), b.saved(0).options());
    dispatch_floating(dx.dtype(), [&]<class T>() {
      kernel::for_each_row(
          dx.device(), rows,
          kernel::CrossEntropyGradient<T>{dx.data<T>(), b.saved(0).data<T>(), b.saved(1).data<int64_t>(),
                                          of_losses.data<Wide<T>>(), rows.width, Wide<T>(smoothing)});
    });
    b.give(0, dx);
  });
  return losses;
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis) {
  if (tracing()) return traced("softmax", {x}, {{"axis", axis}}, [&] { return softmax(x, axis); });
  require_floating("softmax", x);
  return along_axis("softmax", x, axis, [](const Tensor& rows) { return softmax_of_rows(rows, false); });
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  if (tracing()) return traced("log_softmax", {x}, {{"axis", axis}}, [&] { return log_softmax(x, axis); });
  require_floating("log_softmax", x);
  return along_axis("log_softmax", x, axis, [](const Tensor& rows) { return softmax_of_rows(rows, true); });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  require_floating("cross_entropy", logits);
  require_rank("cross_entropy", "the logits", logits, 2);
  require_exactly("cross_entropy", "the labels", labels, {logits.size(0)}, {DType::int64, logits.device()});
  require(0 <= options.label_smoothing && options.label_smoothing <= 1,
          "cross_entropy: label_smoothing is {}, but must lie in [0, 1]", options.label_smoothing);
  Tensor losses = sample_losses(logits.contiguous(), labels.contiguous(), options.label_smoothing);
  if (options.per_sample) return losses;
  return sum(losses) / maximum(sum(labels >= 0), 1).to(losses.dtype());
}

}  // namespace tessera
