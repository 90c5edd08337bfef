// Arithmetic on single values, for kernels on either device.
#pragma once

#include <cmath>
#include <limits>

#include <tessera/core/bfloat16.h>

namespace tessera::kernel {

template <class T>
constexpr T infinity = std::numeric_limits<T>::infinity();

TESSERA_HOST_DEVICE inline double exponential(double x) { return std::exp(x); }

/// e^x, within two units in the last place. On the CPU it is inline arithmetic, which vectorises as the C library's
/// does not: e^x = 2^n * e^r with |r| <= ln(2) / 2, where a Taylor polynomial is exact to a float.
TESSERA_HOST_DEVICE inline float exponential(float x) {
#ifdef __CUDA_ARCH__
  return expf(x);
#else
  const float floored = x > -110.F ? x : -110.F;
  const float bounded = floored < 90.F ? floored : 90.F;
  const int n = static_cast<int>(bounded * 1.442695F + 200.5F) - 200;
  const float r = bounded - static_cast<float>(n) * 0.693359375F + static_cast<float>(n) * 2.12194440e-4F;
  const float tail = 1.F / 24 + r * (1.F / 120 + r * (1.F / 720 + r * (1.F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.F / 6 + r * tail)));
  const auto two_to = [](int exponent) { return std::bit_cast<float>((exponent + 127) << 23); };
  return std::isnan(x) ? x : series * two_to(n / 2) * two_to(n - n / 2);  // in halves, to reach denormals
#endif
}

/// 2^x. On a GPU it is one instruction, which is nearly as exact, and gives 0 in place of a denormal.
TESSERA_HOST_DEVICE inline float power_of_two(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return std::exp2(x);
#endif
}

TESSERA_HOST_DEVICE inline double reciprocal(double x) { return 1 / x; }

/// 1 / x, within a unit in the last place, where neither is a denormal.
TESSERA_HOST_DEVICE inline float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

/// A choice between two values that are both computed, which a CPU can vectorise as it cannot a branch.
template <class T>
TESSERA_HOST_DEVICE T choose(bool first, T a, T b) {
  return first ? a : b;
}

template <class T>
TESSERA_HOST_DEVICE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// The ways that kernels combine values. Like every comparison in Tessera's reductions, a NaN wins.
struct Add {
  template <class T>
  TESSERA_HOST_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <class T>
  TESSERA_HOST_DEVICE T operator()(T a, T b) const {
    return a > b || is_nan(a) ? a : b;
  }
};

struct Smaller {
  template <class T>
  TESSERA_HOST_DEVICE T operator()(T a, T b) const {
    return a < b || is_nan(a) ? a : b;
  }
};

}  // namespace tessera::kernel
