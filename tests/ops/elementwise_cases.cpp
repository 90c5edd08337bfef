#include <algorithm>
#include <cmath>

#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

Shape common_shape(const Arrays& arrays) {
  Shape shape;
  for (const Array& array : arrays) shape = broadcast_shapes("test", shape, array.shape);
  return shape;
}

void add_unary(Table& table, const std::string& name, Tensor (*compute)(const Tensor&), double (*expected)(double),
               double low = -2, double high = 2) {
  for (const Shape& shape : {Shape{}, {0, 3}, {3, 1, 7}, {131, 137}}) {
    table.push_back(
        {name,
         {{shape, low, high}},
         [=](const Tensors& in) { return compute(in[0]); },
         [=](const Arrays& in) { return tabulate(shape, [&](const Index& i) { return expected(in[0](i)); }); }});
  }
}

void add_binary(Table& table, const std::string& name, Tensor (*compute)(const Operand&, const Operand&),
                double (*expected)(double, double), bool divides = false) {
  const double low = divides ? 0.5 : -2;
  const std::pair<Shape, Shape> shapes[] = {
      {{}, {}}, {{0, 3}, {3}}, {{5, 1, 7}, {3, 1}}, {{131, 137}, {131, 137}}, {{1}, {67, 3}}};
  for (const auto& [left, right] : shapes) {
    table.push_back({name,
                     {{left}, {right, low}},
                     [=](const Tensors& in) { return compute(in[0], in[1]); },
                     [=](const Arrays& in) {
                       return tabulate(common_shape(in), [&](const Index& i) { return expected(in[0](i), in[1](i)); });
                     },
                     !divides});
  }
  for (const bool first : {true, false}) {
    table.push_back({name,
                     {{{7, 11}, low}},
                     [=](const Tensors& in) { return first ? compute(1, in[0]) : compute(in[0], 1); },
                     [=](const Arrays& in) {
                       return tabulate(in[0].shape, [&](const Index& i) {
                         return first ? expected(1, in[0](i)) : expected(in[0](i), 1);
                       });
                     },
                     !divides});
  }
}

void add_unary_cases(Table& t) {
  add_unary(t, "negate", operator-, [](double x) { return -x; });
  add_unary(t, "abs", abs, std::fabs);
  add_unary(t, "square", square, [](double x) { return x * x; });
  add_unary(t, "sqrt", sqrt, std::sqrt, 0.1);
  add_unary(t, "rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0.3);
  add_unary(t, "pow", [](const Tensor& x) { return pow(x, 2.5); }, [](double x) { return std::pow(x, 2.5); }, 0.1);
  add_unary(t, "exp", exp, std::exp);
  add_unary(t, "log", log, std::log, 0.1);
  add_unary(t, "sin", sin, std::sin);
  add_unary(t, "cos", cos, std::cos);
  add_unary(t, "acos", acos, std::acos, -0.9, 0.9);
  add_unary(t, "tanh", tanh, std::tanh);
  add_unary(t, "sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
  add_unary(t, "relu", relu, [](double x) { return std::max(x, 0.); });
  add_unary(
      t, "clamp", [](const Tensor& x) { return clamp(x, -0.5, 1); }, [](double x) { return std::clamp(x, -0.5, 1.); });
  add_unary(t, "cast", [](const Tensor& x) { return x.to(DType::float64).clone(); }, [](double x) { return x; });
  add_unary(t, "isfinite", [](const Tensor& x) { return isfinite(log(x)); }, [](double x) { return x > 0 ? 1. : 0.; });
  add_unary(
      t, "logic", [](const Tensor& x) { return ((x > 0) & !(x > 1)) | (x < -1); },
      [](double x) { return (0 < x && x <= 1) || x < -1 ? 1. : 0.; });
}

void add_binary_cases(Table& t) {
  add_binary(t, "add", operator+, [](double a, double b) { return a + b; });
  add_binary(t, "subtract", operator-, [](double a, double b) { return a - b; });
  add_binary(t, "multiply", operator*, [](double a, double b) { return a * b; });
  add_binary(t, "divide", operator/, [](double a, double b) { return a / b; }, true);
  add_binary(t, "maximum", maximum, std::fmax);
  add_binary(t, "minimum", minimum, std::fmin);
  add_binary(t, "compare", operator==, [](double a, double b) { return a == b ? 1. : 0.; });
  add_binary(t, "compare", operator!=, [](double a, double b) { return a != b ? 1. : 0.; });
  add_binary(t, "compare", operator<, [](double a, double b) { return a < b ? 1. : 0.; });
  add_binary(t, "compare", operator<=, [](double a, double b) { return a <= b ? 1. : 0.; });
  add_binary(t, "compare", operator>, [](double a, double b) { return a > b ? 1. : 0.; });
  add_binary(t, "compare", operator>=, [](double a, double b) { return a >= b ? 1. : 0.; });
}

}  // namespace

void add_elementwise_cases(Table& table) {
  add_unary_cases(table);
  add_binary_cases(table);
  for (const Shape& shape : {Shape{}, {0, 1, 1}, {2, 5, 7}}) {
    table.push_back({"where",
                     {{.shape = shape, .kind = Input::flag}, {{5, 1}}, {{7}}},
                     [](const Tensors& in) { return where(in[0], in[1], in[2]); },
                     [](const Arrays& in) {
                       return tabulate(common_shape(in), [&](const Index& i) { return in[in[0](i) != 0 ? 1 : 2](i); });
                     },
                     true});
  }
}

}  // namespace tessera::test
