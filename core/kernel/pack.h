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

// `Loaded` is a pack to read from, which is zeros by default. A GPU fetches it into registers. A CPU leaves it where it
// is, for the vectorised loop over its lanes to read.
#ifdef __CUDACC__
template <class T, int Width>
using Loaded = Pack<T, Width>;

template <int Width, class T>
TESSERA_HOST_DEVICE Loaded<T, Width> load(const T* from) {
  return *reinterpret_cast<const Pack<T, Width>*>(from);
}
#else
template <class T, int Width>
struct Loaded {
  static constexpr T zeros[Width] = {};
  const T* lanes = zeros;

  T operator[](int lane) const { return lanes[lane]; }
};

template <int Width, class T>
Loaded<T, Width> load(const T* from) {
  return {from};
}
#endif

/// Zeros if `base` is null.
template <int Width, class T>
TESSERA_HOST_DEVICE Loaded<T, Width> load_optional(const T* base, int64_t offset) {
  return base != nullptr ? load<Width>(base + offset) : Loaded<T, Width>{};
}

/// With `is_last`, a GPU's cache is told to give these values up first.
template <int Width, class T>
TESSERA_HOST_DEVICE Loaded<T, Width> load(const T* from, [[maybe_unused]] bool is_last) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Pack<T, Width>) == sizeof(uint4)) {
    uint64_t first_out;
    uint64_t usual;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first_out));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(usual));
    uint4 words;
    asm volatile("ld.global.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(__cvta_generic_to_global(from)), "l"(is_last ? first_out : usual));
    Pack<T, Width> pack;
    memcpy(&pack, &words, sizeof pack);
    return pack;
  }
#endif
  return load<Width>(from);
}

/// Not to shared memory.
template <class T, int Width>
TESSERA_HOST_DEVICE void save(T* to, const Pack<T, Width>& pack) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof pack % 16 ==
                0) {  // spelled out, since the compiler may turn an assignment into a store per lane
    uint4 words[sizeof pack / 16];
    memcpy(words, &pack, sizeof pack);
    TESSERA_EACH_LANE
    for (size_t i = 0; i < sizeof pack / 16; ++i) {
      asm("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
          :
          : "l"(__cvta_generic_to_global(to) + 16 * i), "r"(words[i].x), "r"(words[i].y), "r"(words[i].z),
            "r"(words[i].w)
          : "memory");
    }
  } else {
    *reinterpret_cast<Pack<T, Width>*>(to) = pack;
  }
#else
  TESSERA_EACH_LANE
  for (int i = 0; i < Width; ++i) to[i] = pack[i];
#endif
}

}  // namespace tessera::kernel
