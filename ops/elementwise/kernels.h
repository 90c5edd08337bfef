// One kernel serves all the functions of an arity. It picks the function outside its loop, which costs nothing on
// either device and keeps the build small.
#pragma once

#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>
#include <tessera/core/kernel/walk.h>
#include <tessera/core/philox.h>

namespace tessera::kernel {

enum class Unary { abs, square, sqrt, rsqrt, pow, exp, log, sin, cos, acos, tanh, sigmoid, relu };
enum class Binary { add, subtract, multiply, divide, maximum, minimum };
enum class Comparison { equal, not_equal, less, less_or_equal };

/// Calls `use(f, df)` with the function y = f(x), and with df(x, y, g), the gradient of x when that of y is g.
template <class A>
TESSERA_HOST_DEVICE void with_function(Unary function, A exponent, const auto& use) {
  switch (function) {
    case Unary::abs:
      return use([](A x) { return std::abs(x); }, [](A x, A, A g) { return x > 0 ? g : x < 0 ? -g : 0; });
    case Unary::square:
      return use([](A x) { return x * x; }, [](A x, A, A g) { return 2 * x * g; });
    case Unary::sqrt:
      return use([](A x) { return std::sqrt(x); }, [](A, A y, A g) { return g / (2 * y); });
    case Unary::rsqrt:
      return use([](A x) { return 1 / std::sqrt(x); }, [](A, A y, A g) { return -g * y * y * y / 2; });
    case Unary::pow:
      return use([=](A x) { return std::pow(x, exponent); },
                 [=](A x, A, A g) { return exponent == 0 ? 0 : g * exponent * std::pow(x, exponent - 1); });
    case Unary::exp:
      return use([](A x) { return exponential(x); }, [](A, A y, A g) { return g * y; });
    case Unary::log:
      return use([](A x) { return std::log(x); }, [](A x, A, A g) { return g / x; });
    case Unary::sin:
      return use([](A x) { return std::sin(x); }, [](A x, A, A g) { return g * std::cos(x); });
    case Unary::cos:
      return use([](A x) { return std::cos(x); }, [](A x, A, A g) { return -g * std::sin(x); });
    case Unary::acos:
      return use([](A x) { return std::acos(x); }, [](A x, A, A g) { return -g / std::sqrt(1 - x * x); });
    case Unary::tanh:
      return use([](A x) { return std::tanh(x); }, [](A, A y, A g) { return g * (1 - y * y); });
    case Unary::sigmoid:
      return use([](A x) { return 1 / (1 + exponential(-x)); }, [](A, A y, A g) { return g * y * (1 - y); });
    case Unary::relu:
      return use([](A x) { return x < 0 ? 0 : x; }, [](A x, A, A g) { return x > 0 ? g : 0; });
  }
}

template <class T>
struct ApplyUnary {
  using A = Wide<T>;
  static constexpr int operands = 2;
  static constexpr int run_width = run_width_of<T>;
  Unary function;
  A exponent;
  T* y;
  const T* x;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    with_function(function, exponent,
                  [&](const auto& f, const auto&) { run.map(y, [&](Offsets<2> at) { return T(f(A(x[at[1]]))); }); });
  }
};

template <class T>
struct UnaryGradient {
  using A = Wide<T>;
  static constexpr int operands = 3;
  static constexpr int run_width = run_width_of<T>;
  Unary function;
  A exponent;
  T* dx;  ///< Laid out like `y`.
  const T* y;
  const T* x;
  const T* dy;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    with_function(function, exponent, [&](const auto&, const auto& df) {
      run.map(dx, [&](Offsets<3> at) { return T(df(A(x[at[1]]), A(y[at[0]]), A(dy[at[2]]))); });
    });
  }
};

template <class T>
struct Clamp {
  using A = Wide<T>;
  static constexpr int operands = 3;
  static constexpr int run_width = run_width_of<T>;
  A low;
  A high;
  T* y;
  const T* x;
  const T* dy;  ///< If it is given, `y` gets the gradient.

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    if (dy == nullptr) return run.map(y, [&](Offsets<3> at) { return T(Smaller{}(Larger{}(A(x[at[1]]), low), high)); });
    run.map(y, [&](Offsets<3> at) {
      const A value = A(x[at[1]]);
      return T(choose((low <= value) & (value <= high), A(dy[at[2]]), A(0)));
    });
  }
};

/// Keeps the values for which `rand` would give at least `probability`. An index is a Philox block.
template <class T>
struct Drop {
  T* y;
  const T* x;
  int64_t first;  ///< Among the values of the draw.
  int64_t count;
  const RandomKey* draw;
  float probability;
  Wide<T> scale;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t begin = 4 * index - first % 4;
    Wide<T> values[4];
    for (int i = 0; i < 4; ++i) values[i] = Wide<T>(x[Smaller{}(Larger{}(begin + i, int64_t{0}), count - 1)]);
    const RandomBlock random = philox(*draw, first / 4 + index);
    for (int i = 0; i < 4; ++i) {
      const bool kept = static_cast<float>(random.words[i] >> 8) * 0x1p-24F >= probability;
      if (0 <= begin + i && begin + i < count) y[begin + i] = T(kept ? values[i] * scale : 0);
    }
  }
};

/// A tensor's elements, or if `data` is null a constant.
template <class T>
struct Source {
  const T* data;
  Wide<T> constant;

  TESSERA_HOST_DEVICE Wide<T> operator[](int64_t offset) const {
    return data != nullptr ? static_cast<Wide<T>>(data[offset]) : constant;
  }
};

template <class T>
struct ApplyBinary {
  using A = Wide<T>;
  static constexpr int operands = 3;
  static constexpr int run_width = run_width_of<T>;
  Binary function;
  T* y;
  Source<T> a;
  Source<T> b;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    const auto apply = [&](const auto& f) { run.map(y, [&](Offsets<3> at) { return T(f(a[at[1]], b[at[2]])); }); };
    if (function == Binary::maximum) apply(Larger{});
    if (function == Binary::minimum) apply(Smaller{});
    if constexpr (!std::is_same_v<T, bool>) {
      if (function == Binary::add) apply(Add{});
      if (function == Binary::subtract) apply([](A p, A q) { return p - q; });
      if (function == Binary::multiply) apply([](A p, A q) { return p * q; });
    }
    if constexpr (std::is_floating_point_v<A>) {
      if (function == Binary::divide) apply([](A p, A q) { return p / q; });
    }
  }
};

template <class T>
struct Compare {
  static constexpr int operands = 3;
  static constexpr int run_width = run_width_of<T>;
  Comparison relation;
  bool* y;
  Source<T> a;
  Source<T> b;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    const bool if_less = relation == Comparison::less || relation == Comparison::less_or_equal;
    const bool if_equal = relation != Comparison::less;
    const bool negate = relation == Comparison::not_equal;
    run.map(y, [&](Offsets<3> at) {
      const auto p = a[at[1]];
      const auto q = b[at[2]];
      return ((if_less && p < q) || (if_equal && p == q)) != negate;
    });
  }
};

template <class T>
struct Select {
  static constexpr int operands = 4;
  static constexpr int run_width = run_width_of<T>;
  T* y;
  const bool* condition;
  Source<T> a;
  Source<T> b;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    run.map(y, [&](Offsets<4> at) { return T(condition[at[1]] ? a[at[2]] : b[at[3]]); });
  }
};

}  // namespace tessera::kernel
