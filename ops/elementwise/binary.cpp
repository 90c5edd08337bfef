#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/elementwise/kernels.h>
#include <tessera/ops/reduce/reduce.h>

namespace tessera {
namespace {

using kernel::Binary;
using kernel::Comparison;

bool holds(DType dtype, double number) {
  return is_floating(dtype) || dispatch(dtype, [&]<class T>() {
           using Limits = std::numeric_limits<Wide<T>>;
           return number == std::floor(number) && number >= static_cast<double>(Limits::lowest()) &&
                  number < static_cast<double>(Limits::max()) + 1;
         });
}

/// Two checked operands, and the shape that they broadcast to.
struct Operands {
  Operands(std::string_view name, const Operand& a, const Operand& b) : name(name), a(a), b(b) {
    require((a.is_number ? b : a).tensor.defined(), "{}: needs a tensor, but got none", name);
    if (!a.is_number && !b.is_number) require_alike(name, a.tensor, b.tensor);
    for (const Operand* operand : {&a, &b}) {
      require(!operand->is_number || holds(dtype(), operand->number), "{}: {} is not a value of {}", name,
              operand->number, model());
      if (!operand->is_number) shape = broadcast_shapes(name, shape, operand->tensor.shape());
    }
  }

  const Tensor& model() const { return a.is_number ? b.tensor : a.tensor; }
  DType dtype() const { return model().dtype(); }

  /// The result lies in memory like an operand of its shape, so channels-last images stay so.
  Tensor allocate(DType type) const {
    for (const Operand* operand : {&a, &b}) {
      if (!operand->is_number && operand->tensor.shape() == shape) return empty_like(operand->tensor, type);
    }
    return empty(shape, {type, model().device()});
  }

  Strides strides(const Operand& operand, const Tensor& result) const {
    if (operand.is_number) return result.strides();  // never read, and no obstacle to joining axes
    return broadcast_strides(name, operand.tensor.shape(), operand.tensor.strides(), shape);
  }

  kernel::Walk<3> walk(const Tensor& result) const {
    return kernel::make_walk<3>(shape, {result.strides(), strides(a, result), strides(b, result)});
  }

  std::string_view name;
  const Operand& a;
  const Operand& b;
  Shape shape;
};

template <class T>
kernel::Source<T> source(const Operand& operand) {
  return {operand.tensor.data<T>(), static_cast<Wide<T>>(operand.number)};
}

/// What a gradient closure keeps of an operand.
struct Remembered {
  explicit Remembered(const Operand& operand)
      : number(operand.number), shape(operand.is_number ? Shape{} : operand.tensor.shape()) {}

  Operand restore(const Tensor& saved) const { return saved.defined() ? Operand(saved) : Operand(number); }

  double number;
  Shape shape;
};

/// The gradient of `own`, before it is summed over the axes that were broadcast.
Tensor partial(Binary function, bool is_first, const Operand& own, const Operand& other, const Tensor& g) {
  if (function == Binary::add) return g;
  if (function == Binary::subtract) return is_first ? g : -g;
  if (function == Binary::multiply) return g * other;
  if (function == Binary::divide) return is_first ? g / other : -g * (other / own / own);
  return where(own == other, g * 0.5, where(function == Binary::maximum ? own < other : own > other, 0, g));
}

Tensor apply(std::string_view name, Binary function, const Operand& a, const Operand& b) {
  if (tracing())
    return traced(name, {a.tensor, b.tensor}, {{"numbers", std::array{a.number, b.number}}},
                  [&] { return apply(name, function, a, b); });
  const Operands operands(name, a, b);
  const bool arithmetic = function != Binary::maximum && function != Binary::minimum;
  require(!arithmetic || operands.dtype() != DType::boolean, "{}: needs numbers, but got {}", name, operands.model());
  if (function == Binary::divide) require_floating(name, operands.model());

  const Tensor y = operands.allocate(operands.dtype());
  dispatch(y.dtype(), [&]<class T>() {
    kernel::for_each_element(y.device(), operands.walk(y),
                             kernel::ApplyBinary<T>{function, y.data<T>(), source<T>(a), source<T>(b)});
  });

  const bool scales =
      (function == Binary::multiply && (a.is_number || b.is_number)) || (function == Binary::divide && b.is_number);
  const bool linear = scales || function == Binary::add || function == Binary::subtract;
  record({y}, {a.tensor, b.tensor}, {linear ? Tensor{} : a.tensor, linear ? Tensor{} : b.tensor},
         [function, kept = std::array{Remembered(a), Remembered(b)}](Backward& back) {
           for (const size_t i : {0, 1}) {
             if (!back.needs(i)) continue;
             const Operand own = kept[i].restore(back.saved(i));
             const Operand other = kept[1 - i].restore(back.saved(1 - i));
             back.give(i, sum_to(partial(function, i == 0, own, other, back.grad(0)), kept[i].shape));
           }
         });
  return y;
}

Tensor compare(std::string_view name, Comparison relation, const Operand& a, const Operand& b) {
  if (tracing())
    return traced(name, {a.tensor, b.tensor}, {{"numbers", std::array{a.number, b.number}}},
                  [&] { return compare(name, relation, a, b); });
  const Operands operands(name, a, b);
  const Tensor y = operands.allocate(DType::boolean);
  dispatch(operands.dtype(), [&]<class T>() {
    kernel::for_each_element(y.device(), operands.walk(y),
                             kernel::Compare<T>{relation, y.data<bool>(), source<T>(a), source<T>(b)});
  });
  return y;
}

Tensor boolean(std::string_view name, const Tensor& x) {
  require(x.defined() && x.dtype() == DType::boolean, "{}: needs a bool tensor, but got {}", name, x);
  return x;
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) { return apply("add", Binary::add, a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return apply("subtract", Binary::subtract, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return apply("multiply", Binary::multiply, a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return apply("divide", Binary::divide, a, b); }
Tensor operator-(const Tensor& x) { return apply("negate", Binary::multiply, x, -1); }
Tensor maximum(const Operand& a, const Operand& b) { return apply("maximum", Binary::maximum, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return apply("minimum", Binary::minimum, a, b); }

Tensor operator==(const Operand& a, const Operand& b) { return compare("==", Comparison::equal, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return compare("!=", Comparison::not_equal, a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return compare("<", Comparison::less, a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return compare("<=", Comparison::less_or_equal, a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return compare(">", Comparison::less, b, a); }
Tensor operator>=(const Operand& a, const Operand& b) { return compare(">=", Comparison::less_or_equal, b, a); }

Tensor operator&(const Tensor& a, const Tensor& b) { return apply("and", Binary::minimum, boolean("and", a), b); }
Tensor operator|(const Tensor& a, const Tensor& b) { return apply("or", Binary::maximum, boolean("or", a), b); }
Tensor operator!(const Tensor& x) { return boolean("not", x) == 0; }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  if (tracing())
    return traced("where", {condition, a.tensor, b.tensor}, {{"numbers", std::array{a.number, b.number}}},
                  [&] { return where(condition, a, b); });
  Operands operands("where", a, b);
  require(boolean("where", condition).device() == operands.model().device(),
          "where: needs one device, but got {} and {}", condition, operands.model());
  operands.shape = broadcast_shapes("where", operands.shape, condition.shape());

  const Tensor y = operands.allocate(operands.dtype());
  const auto walk = kernel::make_walk<4>(
      y.shape(), {y.strides(), operands.strides(condition, y), operands.strides(a, y), operands.strides(b, y)});
  dispatch(y.dtype(), [&]<class T>() {
    kernel::for_each_element(y.device(), walk,
                             kernel::Select<T>{y.data<T>(), condition.data<bool>(), source<T>(a), source<T>(b)});
  });
  record({y}, {a.tensor, b.tensor}, {condition}, [first = Remembered(a), second = Remembered(b)](Backward& back) {
    if (back.needs(0)) back.give(0, sum_to(where(back.saved(0), back.grad(0), 0), first.shape));
    if (back.needs(1)) back.give(1, sum_to(where(back.saved(0), 0, back.grad(0)), second.shape));
  });
  return y;
}

Tensor clamp(const Tensor& x, double low, double high) {
  if (tracing()) return traced("clamp", {x}, {{"low", low}, {"high", high}}, [&] { return clamp(x, low, high); });
  require(low <= high, "clamp: the range [{}, {}] is empty", low, high);
  if (!x.defined() || !is_floating(x.dtype()))
    return apply("clamp", Binary::minimum, apply("clamp", Binary::maximum, x, low), high);
  const auto run = [low, high](const Tensor& values, const Tensor& dy) {
    const Tensor result = empty_like(values);
    const Strides& dy_strides = (dy.defined() ? dy : values).strides();
    dispatch_floating(values.dtype(), [&]<class T>() {
      kernel::for_each_element(
          values.device(), kernel::make_walk<3>(values.shape(), {result.strides(), values.strides(), dy_strides}),
          kernel::Clamp<T>{Wide<T>(low), Wide<T>(high), result.data<T>(), values.data<T>(), dy.data<T>()});
    });
    return result;
  };
  const Tensor y = run(x, {});
  record({y}, {x}, {x}, [run](Backward& b) { b.give(0, run(b.saved(0), b.grad(0))); });
  return y;
}

}  // namespace tessera
