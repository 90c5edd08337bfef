#pragma once

#include <tessera/core/dtype.h>

namespace tessera::kernel {

constexpr int max_image_channels = 4;

/// One pixel a call. The constants travel in the kernel's arguments, so a graph needs no upload to replay it.
template <class T>
struct NormalizePixels {
  T* to;
  const uint8_t* from;
  int64_t channels;
  Wide<T> centre[max_image_channels];
  Wide<T> scale[max_image_channels];

  TESSERA_HOST_DEVICE void operator()(int64_t pixel) const {
    // A fixed bound unrolls the loop, which keeps the constants in registers.
    for (int channel = 0; channel < max_image_channels; ++channel) {
      const int64_t at = pixel * channels + channel;
      if (channel < channels) to[at] = static_cast<T>((from[at] - centre[channel]) * scale[channel]);
    }
  }
};

}  // namespace tessera::kernel
