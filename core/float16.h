#pragma once

#include <bit>
#include <cstdint>

namespace tessera {

/// The value of an IEEE half-precision number. Files hold them, but no tensor does.
inline float from_float16(uint16_t bits) {
#ifdef __aarch64__
  using Half = __fp16;
#else
  __extension__ using Half = _Float16;
#endif
  return static_cast<float>(std::bit_cast<Half>(bits));
}

}  // namespace tessera
