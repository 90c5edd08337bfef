#pragma once

#include <tessera/core/kernel/divisor.h>

namespace tessera::kernel {

/// Channels-last images of even sides, of which only every second pixel of every second line is stored. The rest are
/// zeros, as all are without `values`.
template <class T>
struct Subsampled {
  const T* values = nullptr;
  Divisor width{1};  ///< Of the whole images.
  int channels = 0;

  TESSERA_HOST_DEVICE bool has(uint32_t pixel) const {
    const auto [line, x] = width.divide_small(pixel);
    return values != nullptr && (line | x) % 2 == 0;
  }

  TESSERA_HOST_DEVICE const T* row(uint32_t pixel) const {
    return values + int64_t{(pixel + width.divide_small(pixel).rest) / 4} * channels;
  }
};

}  // namespace tessera::kernel
