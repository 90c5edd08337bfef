#pragma once

#include <tessera/core/kernel/math.h>

namespace tessera::kernel {

/// Keys's cubic convolution kernel, whose slope at a distance of 1 is `a`.
TESSERA_HOST_DEVICE inline double keys_cubic(double distance, double a) {
  const double x = std::abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

/// One row of a resampling matrix.
template <class A>
struct CubicWeights {
  int64_t from;
  double first_centre;
  double step;
  bool antialiased;
  A* matrix;

  TESSERA_HOST_DEVICE void operator()(int64_t row) const {
    const double centre = first_centre + step * static_cast<double>(row);
    antialiased ? widened(matrix + row * from, centre) : four_taps(matrix + row * from, centre);
  }

  /// Taps beyond the edge take the value at the edge.
  TESSERA_HOST_DEVICE void four_taps(A* weights, double centre) const {
    for (int64_t i = 0; i < from; ++i) weights[i] = 0;
    const auto left = static_cast<int64_t>(std::floor(centre)) - 1;
    for (int64_t tap = left; tap < left + 4; ++tap) {
      weights[Smaller{}(Larger{}(tap, int64_t{0}), from - 1)] +=
          A(keys_cubic(static_cast<double>(tap) - centre, -0.75));
    }
  }

  /// Pillow's way: the kernel grows with the step, and what lies inside the edges sums to 1.
  TESSERA_HOST_DEVICE void widened(A* weights, double centre) const {
    const auto weight = [&](int64_t i) {
      return keys_cubic((static_cast<double>(i) - centre) / Larger{}(step, 1.0), -0.5);
    };
    double total = 0;
    for (int64_t i = 0; i < from; ++i) total += weight(i);
    for (int64_t i = 0; i < from; ++i) weights[i] = A(weight(i) / total);
  }
};

}  // namespace tessera::kernel
