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
  const auto power_of_two = [](int exponent) { return std::bit_cast<float>((exponent + 127) << 23); };
  return std::isnan(x) ? x : series * power_of_two(n / 2) * power_of_two(n - n / 2);  // in halves, to reach denormals
#endif
}

}  // namespace tessera::kernel
