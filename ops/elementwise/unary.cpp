#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/random.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/elementwise/kernels.h>

namespace tessera {
namespace {

using kernel::Unary;

Tensor gradient(Unary function, double exponent, const Tensor& x, const Tensor& y, const Tensor& dy) {
  const Tensor dx = empty_like(y);
  dispatch_floating(x.dtype(), [&]<class T>() {
    kernel::for_each_element(
        x.device(), kernel::make_walk<3>(x.shape(), {y.strides(), x.strides(), dy.strides()}),
        kernel::UnaryGradient<T>{function, Wide<T>(exponent), dx.data<T>(), y.data<T>(), x.data<T>(), dy.data<T>()});
  });
  return dx;
}

Tensor apply(std::string_view name, Unary function, const Tensor& x, double exponent = 0) {
  if (tracing()) return traced(name, {x}, {{"exponent", exponent}}, [&] { return apply(name, function, x, exponent); });
  require_floating(name, x);
  const Tensor y = empty_like(x);
  dispatch_floating(x.dtype(), [&]<class T>() {
    kernel::for_each_element(x.device(), kernel::make_walk<2>(x.shape(), {y.strides(), x.strides()}),
                             kernel::ApplyUnary<T>{function, Wide<T>(exponent), y.data<T>(), x.data<T>()});
  });
  record({y}, {x}, {x, y},
         [=](Backward& b) { b.give(0, gradient(function, exponent, b.saved(0), b.saved(1), b.grad(0))); });
  return y;
}

Tensor drop(const Tensor& x, double probability, const RandomDraw& draw) {
  const Tensor values = x.detach().contiguous();
  const Tensor y = empty(x.shape(), x.options());
  const int64_t first = draw.part * x.numel();
  dispatch_floating(x.dtype(), [&]<class T>() {
    kernel::for_each_index(
        x.device(), kernel::divide_up(first % 4 + x.numel(), 4),
        kernel::Drop<T>{y.data<T>(), values.data<T>(), first, x.numel(), static_cast<const RandomKey*>(draw.key.raw()),
                        static_cast<float>(probability), Wide<T>(probability < 1 ? 1 / (1 - probability) : 0)});
  });
  return y;
}

}  // namespace

Tensor abs(const Tensor& x) { return apply("abs", Unary::abs, x); }
Tensor square(const Tensor& x) { return apply("square", Unary::square, x); }
Tensor sqrt(const Tensor& x) { return apply("sqrt", Unary::sqrt, x); }
Tensor rsqrt(const Tensor& x) { return apply("rsqrt", Unary::rsqrt, x); }
Tensor pow(const Tensor& x, double exponent) { return apply("pow", Unary::pow, x, exponent); }
Tensor exp(const Tensor& x) { return apply("exp", Unary::exp, x); }
Tensor log(const Tensor& x) { return apply("log", Unary::log, x); }
Tensor sin(const Tensor& x) { return apply("sin", Unary::sin, x); }
Tensor cos(const Tensor& x) { return apply("cos", Unary::cos, x); }
Tensor acos(const Tensor& x) { return apply("acos", Unary::acos, x); }
Tensor tanh(const Tensor& x) { return apply("tanh", Unary::tanh, x); }
Tensor sigmoid(const Tensor& x) { return apply("sigmoid", Unary::sigmoid, x); }
Tensor relu(const Tensor& x) { return apply("relu", Unary::relu, x); }

Tensor isfinite(const Tensor& x) {
  require_floating("isfinite", x);
  return abs(x.detach()) < kernel::infinity<double>;
}

Tensor dropout(const Tensor& x, double probability) {
  require_floating("dropout", x);
  require(0 <= probability && probability <= 1, "dropout: the probability is {}, but must lie in [0, 1]", probability);
  if (probability == 0) return x;
  const RandomDraw draw = take_draw(x.device());
  const Tensor y = drop(x, probability, draw);
  record({y}, {x}, {}, [probability, draw](Backward& b) { b.give(0, drop(b.grad(0), probability, draw)); });
  return y;
}

}  // namespace tessera
