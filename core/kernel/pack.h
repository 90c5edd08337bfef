#pragma once

#include <tessera/core/dtype.h>

#if defined(__CUDA_ARCH__)
#define TESSERA_EACH_LANE _Pragma("unroll")
#elif defined(__CUDACC__)
#define TESSERA_EACH_LANE
#else
/// Precedes a loop over the lanes of packs, which becomes straight code on a GPU and vector code on a CPU.
#define TESSERA_EACH_LANE _Pragma("omp simd")
#endif

namespace tessera::kernel {

/// `Width` adjacent values, moved with the widest instructions. Their address is a multiple of the alignment.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Pack {
  T lanes[Width];

  TESSERA_HOST_DEVICE T& operator[](int lane) { return lanes[lane]; }
  TESSERA_HOST_DEVICE const T& operator[](int lane) const { return lanes[lane]; }
};

template <int Width, class T>
TESSERA_HOST_DEVICE Pack<T, Width> load(const T* from) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const Pack<T, Width>*>(from);
#else
  Pack<T, Width> pack;
  TESSERA_EACH_LANE
  for (int i = 0; i < Width; ++i) pack[i] = from[i];
  return pack;
#endif
}

/// Zeros if `base` is null.
template <int Width, class T>
TESSERA_HOST_DEVICE Pack<T, Width> load_optional(const T* base, int64_t offset) {
  return base != nullptr ? load<Width>(base + offset) : Pack<T, Width>{};
}

template <class T, int Width>
TESSERA_HOST_DEVICE void save(T* to, const Pack<T, Width>& pack) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Pack<T, Width>*>(to) = pack;
#else
  TESSERA_EACH_LANE
  for (int i = 0; i < Width; ++i) to[i] = pack[i];
#endif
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
