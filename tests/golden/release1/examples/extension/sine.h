// The kernels of y = sin(frequency * x), written once for the CPU and the GPU.
#pragma once

#include <cmath>

#include <tessera/core/dtype.h>

template <class T>
struct Sine {
  T* y;
  const T* x;
  tessera::Wide<T> frequency;  ///< bfloat16 is computed in float.

  TESSERA_HOST_DEVICE void operator()(int64_t i) const { y[i] = T(std::sin(frequency * x[i])); }
};

template <class T>
struct SineGradient {
  T* dx;
  const T* dy;
  const T* x;
  tessera::Wide<T> frequency;

  TESSERA_HOST_DEVICE void operator()(int64_t i) const { dx[i] = T(dy[i] * frequency * std::cos(frequency * x[i])); }
};
