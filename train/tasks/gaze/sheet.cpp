#include <algorithm>
#include <cmath>

#include <tessera/train/tasks/gaze/sheet.h>

namespace tessera::gaze {
namespace {

constexpr int64_t images_per_row = 8;
constexpr int64_t shown_side = 112;  // smaller images are enlarged towards it
constexpr int64_t gap = 4;
constexpr uint8_t gap_grey = 96;
constexpr double unseen_brightness = 0.4;
constexpr Colour green{0, 220, 90};
constexpr Colour red{255, 60, 60};

}  // namespace

Image draw_sheet(const Grid& grid, const Tensor& pixels, const Tensor& seen, const Tensor& correct) {
  const int64_t count = pixels.size(0);
  const int64_t height = pixels.size(2);
  const int64_t width = pixels.size(3);
  const int64_t zoom = std::max<int64_t>(shown_side / std::max(height, width), 1);
  const int64_t side = grid.patch * zoom;
  const int64_t row_pitch = height * zoom + gap;
  const int64_t column_pitch = width * zoom + gap;
  const std::vector<double> values = pixels.to_vector<double>();
  const std::vector<uint8_t> is_seen = seen.to_vector<uint8_t>();
  const std::vector<uint8_t> is_correct = correct.to_vector<uint8_t>();

  const auto colour_at = [&](int64_t image, int64_t y, int64_t x) {
    const bool chosen = is_seen[image * grid.count() + y / side * grid.columns + x / side] != 0;
    const bool on_edge = std::min(y % side, x % side) == 0 || std::max(y % side, x % side) == side - 1;
    if (chosen && on_edge) return is_correct[image] != 0 ? green : red;
    Colour colour{};
    for (int64_t channel = 0; channel < 3; ++channel) {
      const int64_t plane = image * grid.channels + channel % grid.channels;
      const double value = values[(plane * height + y / zoom) * width + x / zoom];
      colour[channel] = static_cast<uint8_t>(std::lround(255 * value * (chosen ? 1 : unseen_brightness)));
    }
    return colour;
  };

  const int64_t rows = (count + images_per_row - 1) / images_per_row;
  Image sheet(gap + rows * row_pitch, gap + std::min(count, images_per_row) * column_pitch, 3);
  std::ranges::fill(sheet.pixels, gap_grey);
  for (int64_t image = 0; image < count; ++image) {
    const int64_t top = gap + image / images_per_row * row_pitch;
    const int64_t left = gap + image % images_per_row * column_pitch;
    for (int64_t y = 0; y < height * zoom; ++y) {
      for (int64_t x = 0; x < width * zoom; ++x) std::ranges::copy(colour_at(image, y, x), sheet.at(top + y, left + x));
    }
  }
  return sheet;
}

}  // namespace tessera::gaze
