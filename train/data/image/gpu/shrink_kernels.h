#pragma once

#include <tessera/core/dtype.h>

namespace tessera::kernel {

/// Averages squares of pixels in a batch of colour images of any sizes. An index is a pixel of the results, which lie
/// one after another.
struct ShrinkImages {
  static constexpr int most_images = 14;
  struct Source {
    const uint8_t* pixels;
    int row_bytes;
    int height;
    int width;
    int reduction;
    int first_result;
  };

  Source sources[most_images];
  int count;
  uint8_t* results;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    int image = 0;
    while (image + 1 < count && sources[image + 1].first_result <= index) ++image;
    const auto [pixels, row_bytes, height, width, reduction, first_result] = sources[image];
    const int across = (width + reduction - 1) / reduction;
    const int top = (static_cast<int>(index) - first_result) / across * reduction;
    const int left = (static_cast<int>(index) - first_result) % across * reduction;
    int sums[3] = {};
    int area = 0;
    for (int row = top; row < top + reduction && row < height; ++row) {
      for (int column = left; column < left + reduction && column < width; ++column, ++area) {
        for (int channel = 0; channel < 3; ++channel) sums[channel] += pixels[row * row_bytes + 3 * column + channel];
      }
    }
    for (int channel = 0; channel < 3; ++channel) results[3 * index + channel] = (sums[channel] + area / 2) / area;
  }
};

}  // namespace tessera::kernel
