#include <algorithm>
#include <cmath>
#include <numeric>

#include <tessera/train/data/image/jitter.h>

namespace tessera {
namespace {

uint8_t to_pixel(float value) { return static_cast<uint8_t>(std::clamp(value + 0.5F, 0.F, 255.F)); }

uint8_t stretched(uint8_t value, float centre, float factor) { return to_pixel(centre + factor * (value - centre)); }

void stretch_about(Image& image, float centre, float factor) {
  std::array<uint8_t, 256> table{};
  for (size_t value = 0; value < table.size(); ++value) table[value] = stretched(value, centre, factor);
  for (uint8_t& value : image.pixels) value = table[value];
}

float mean_grey(const Image& image) {
  const std::vector<uint8_t> grey = with_channels(image, 1).pixels;
  return static_cast<double>(std::accumulate(grey.begin(), grey.end(), int64_t{0})) / grey.size();
}

void saturate(Image& image, float factor) {
  uint8_t* colour = image.pixels.data();
  const Image grey = with_channels(image, 1);
  for (const uint8_t centre : grey.pixels) {
    for (int channel = 0; channel < 3; ++channel, ++colour) *colour = stretched(*colour, centre, factor);
  }
}

/// Hue is counted in sixths of the circle, on which red, green and blue lie at 0, 2 and 4. A channel is at the pixel's
/// highest value within one sixth of its own place, and falls to the lowest over the next.
void turn_hue(Image& image, float share) {
  for (uint8_t* colour = image.at(0); colour != image.at(image.height); colour += 3) {
    const int top = std::max_element(colour, colour + 3) - colour;
    const float highest = colour[top];
    const float range = highest - *std::min_element(colour, colour + 3);
    if (range == 0) continue;
    const float hue = 2 * top + (colour[(top + 1) % 3] - colour[(top + 2) % 3]) / range + 6 * share;
    for (int channel = 0; channel < 3; ++channel) {
      const float around = std::abs(hue - 2 * channel);
      const float distance = std::min(around, std::abs(6 - around));
      colour[channel] = to_pixel(highest - range * std::clamp(distance - 1, 0.F, 1.F));
    }
  }
}

}  // namespace

void change_colours(Image& image, const ColourChange& change) {
  if (change.brightness != 1) stretch_about(image, 0, change.brightness);
  if (change.contrast != 1) stretch_about(image, mean_grey(image), change.contrast);
  if (image.channels == 1) return;
  if (change.saturation != 1) saturate(image, change.saturation);
  if (change.hue != 0) turn_hue(image, std::remainder(change.hue, 1));
}

}  // namespace tessera
