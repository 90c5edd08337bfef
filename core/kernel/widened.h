#pragma once

#include <cstring>

#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

/// A pack that is read in the wide type, and is zeros by default.
template <class T, int Width>
class Widened {
 public:
  Widened() = default;
  TESSERA_HOST_DEVICE explicit Widened(const T* from) : lanes_(load<Width>(from)) {}
  /// As `load` has it.
  TESSERA_HOST_DEVICE Widened(const T* from, bool is_last) : lanes_(load<Width>(from, is_last)) {}
  /// The pack must outlive it.
  TESSERA_HOST_DEVICE explicit Widened(const Pack<T, Width>& pack) : Widened(pack.lanes) {}

  TESSERA_HOST_DEVICE Wide<T> operator[](int lane) const { return lanes_[lane]; }

 private:
  Loaded<T, Width> lanes_{};
};

#ifdef __CUDACC__
/// Held as words, a lane takes a GPU one instruction. The compiler would spend two or three.
template <>
class Widened<bfloat16, 8> {
 public:
  Widened() = default;
  __device__ explicit Widened(const bfloat16* from) : words_(load<4>(reinterpret_cast<const uint32_t*>(from))) {}
  __device__ Widened(const bfloat16* from, bool is_last)
      : words_(load<4>(reinterpret_cast<const uint32_t*>(from), is_last)) {}
  __device__ explicit Widened(const Pack<bfloat16, 8>& pack) {
    memcpy(&words_, &pack, sizeof pack);
    for (uint32_t& word : words_.lanes) asm("" : "+r"(word));  // so that its lanes are rounded in pairs
  }

  __device__ float operator[](int lane) const {
    return __uint_as_float(lane % 2 == 0 ? words_[lane / 2] << 16 : words_[lane / 2] & 0xffff0000U);
  }

 private:
  Pack<uint32_t, 4> words_{};
};
#endif

/// Zeros if `base` is null.
template <int Width, class T>
TESSERA_HOST_DEVICE Widened<T, Width> widen_optional(const T* base, int64_t offset) {
  return base != nullptr ? Widened<T, Width>(base + offset) : Widened<T, Width>();
}

}  // namespace tessera::kernel
