#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace tessera {

/// Red, green and blue.
using Colour = std::array<uint8_t, 3>;

/// Rows of 8-bit pixels from the top down, each pixel grey or red, green and blue.
struct Image {
  Image(int64_t height, int64_t width, int64_t channels)
      : height(height), width(width), channels(channels), pixels(height * width * channels) {}

  uint8_t* at(int64_t row, int64_t column = 0) { return pixels.data() + (row * width + column) * channels; }
  const uint8_t* at(int64_t row, int64_t column = 0) const { return pixels.data() + (row * width + column) * channels; }

  int64_t height;
  int64_t width;
  int64_t channels;
  std::vector<uint8_t> pixels;
};

/// As grey (1) or as colour (3). Grey is the luma of ITU-R BT.601, rounded as Pillow rounds it.
Image with_channels(Image image, int64_t channels);

/// A part of an image, in pixels. Its edges may cut through them.
struct Window {
  double top;
  double left;
  double height;
  double width;
};

enum class Interpolation { bilinear, bicubic };

/// `window` of `image` at a new size, by a filter that widens as it shrinks, so that nothing aliases.
/// This is Pillow's resize, with its fixed-point rounding.
Image resize(Image image, const Window& window, int64_t height, int64_t width,
             Interpolation interpolation = Interpolation::bilinear);

/// Turned anticlockwise about its centre, by bilinear interpolation. What comes from outside it is `background`.
Image rotate(const Image& image, double degrees, Colour background);

inline Window whole(const Image& image) {
  return {0, 0, static_cast<double>(image.height), static_cast<double>(image.width)};
}

}  // namespace tessera
