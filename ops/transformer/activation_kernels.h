// Only the input is kept. The backward pass sweeps down the columns, and so sums the bias's gradient on its way.
#pragma once

#include <numbers>
#include <utility>

#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>
#include <tessera/ops/transformer/activation_kind.h>

namespace tessera::kernel {

TESSERA_HOST_DEVICE inline double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

/// e^(-x^2 / 2).
TESSERA_HOST_DEVICE inline double bell(double x) { return exponential(-x * x / 2); }
TESSERA_HOST_DEVICE inline float bell(float x) {
#ifdef __CUDA_ARCH__
  return power_of_two(x * x * (-std::numbers::log2e_v<float> / 2));
#else
  return exponential(-x * x / 2);
#endif
}

/// Abramowitz and Stegun's formula 7.1.26, which is as near as floats around 1 lie. It vectorises as `erfc` does not,
/// and shares its exponential with the density.
TESSERA_HOST_DEVICE inline float normal_cdf(float x) {
  const float t = reciprocal(1 + 0.231641888F * std::abs(x));
  const float series = 0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)));
  const float tail = t * series * bell(x) / 2;
  return choose(x < 0, tail, 1 - tail);
}

/// Calls `use(f, slope)` with the function and its derivative.
template <class A>
TESSERA_HOST_DEVICE void with_activation(Activation activation, const auto& use) {
  constexpr A peak_density = std::numbers::inv_sqrtpi_v<A> / std::numbers::sqrt2_v<A>;
  constexpr A steepness = A(1.702);
  switch (activation) {
    case Activation::gelu:
      return use([](A x) { return x * normal_cdf(x); }, [](A x) { return normal_cdf(x) + x * peak_density * bell(x); });
    case Activation::quick_gelu:
      return use([](A x) { return x * reciprocal(1 + exponential(-steepness * x)); },
                 [](A x) {
                   const A gate = reciprocal(1 + exponential(-steepness * x));
                   return gate * (1 + steepness * x * (1 - gate));
                 });
    case Activation::relu6:
      return use([](A x) { return choose(x < 0, A(0), choose(x > 6, A(6), x)); },
                 [](A x) { return choose(x > 0, choose(x < 6, A(1), A(0)), A(0)); });
  }
}

template <class T>
struct Activate {
  using A = Wide<T>;
  Activation activation;
  const T* x;
  const A* bias;
  T* y;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const auto shift = load<width>(bias + sweep.column);
    const auto fetch = [&](int64_t row) { return load<width>(x + row * sweep.columns + sweep.column); };
    with_activation<A>(activation, [&](const auto& f, const auto&) {
      sweep.template rows<4>(fetch, [&](int64_t row, const auto& input) {
        Pack<T, width> result;
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) result[i] = T(f(A(input[i]) + shift[i]));
        save(y + row * sweep.columns + sweep.column, result);
      });
    });
  }
};

template <class T>
struct ActivateGradient {
  using A = Wide<T>;
  Activation activation;
  const T* x;
  const A* bias;
  const T* dy;
  T* dx;
  A* bias_sums;  ///< [columns, parts]

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const auto shift = load<width>(bias + sweep.column);
    const auto offset = [&](int64_t row) { return row * sweep.columns + sweep.column; };
    const auto fetch = [&](int64_t row) {
      return std::pair{load<width>(x + offset(row)), load<width>(dy + offset(row))};
    };
    Pack<A, width> total{};
    with_activation<A>(activation, [&](const auto&, const auto& slope) {
      sweep.template rows<4>(fetch, [&](int64_t row, const auto& fetched) {
        const auto& input = fetched.first;
        const auto& gradient = fetched.second;
        Pack<T, width> result;
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) {
          const A passed = A(gradient[i]) * slope(A(input[i]) + shift[i]);
          total[i] += passed;
          result[i] = T(passed);
        }
        save(dx + offset(row), result);
      });
    });
    sweep.reduce(total, Add{}, bias_sums);
  }
};

}  // namespace tessera::kernel
