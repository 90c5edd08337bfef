#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <span>

#include <tessera/core/kernel/cpu.h>
#include <tessera/train/data/image/image.h>

namespace tessera {
namespace {

/// Weights are fixed-point. This leaves a 32-bit sum room for 8-bit pixels, a sign and rounding.
constexpr int weight_bits = 22;
constexpr int32_t one_half = 1 << (weight_bits - 1);

uint8_t to_pixel(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> weight_bits, 0, 255)); }

double triangle(double distance) { return std::max(1 - distance, 0.0); }

/// Keys's kernel with a = -1/2.
double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * -0.5 : 0;
}

/// Along one axis: for each output, the run of inputs that it averages, and their weights.
class Filter {
 public:
  struct Taps {
    int64_t first;
    int64_t count;
    const int32_t* weights;
  };

  Filter(int64_t inputs, double start, double length, int64_t outputs, Interpolation interpolation) : taps_(outputs) {
    const bool is_cubic = interpolation == Interpolation::bicubic;
    const double step = length / static_cast<double>(outputs);
    const double widening = std::max(step, 1.0);
    const double reach = is_cubic ? 2 * widening : widening;
    const int64_t most = 2 * static_cast<int64_t>(std::ceil(reach)) + 1;
    weights_.resize(outputs * most);
    for (int64_t output = 0; output < outputs; ++output) {
      const double centre = start + (static_cast<double>(output) + 0.5) * step;
      const int64_t first = std::max<int64_t>(std::llround(centre - reach), 0);
      const int64_t end = std::min<int64_t>(std::llround(centre + reach), inputs);
      const auto weight = [&](int64_t input) {
        const double distance = std::abs(static_cast<double>(input) + 0.5 - centre) / widening;
        return is_cubic ? cubic(distance) : triangle(distance);
      };
      double total = 0;
      for (int64_t input = first; input < end; ++input) total += weight(input);
      int32_t* weights = &weights_[output * most];
      for (int64_t input = first; input < end; ++input) {
        weights[input - first] = static_cast<int32_t>(std::lround(weight(input) / total * (1 << weight_bits)));
      }
      taps_[output] = {first, end - first, weights};
    }
  }
  Filter(const Filter&) = delete;
  Filter& operator=(const Filter&) = delete;

  int64_t outputs() const { return std::ssize(taps_); }
  int64_t first_input() const { return taps_.empty() ? 0 : taps_.front().first; }
  int64_t end_input() const { return taps_.empty() ? 0 : taps_.back().first + taps_.back().count; }
  const Taps& operator[](int64_t output) const { return taps_[output]; }

 private:
  std::vector<Taps> taps_;
  std::vector<int32_t> weights_;
};

/// So many rows are filtered across at once. Their values are interleaved meanwhile, so that a tap is whole vectors.
constexpr int band_rows = 8;

template <int Channels>
void blend_columns(const uint8_t* columns, const Filter& filter, uint8_t* to) {
  constexpr int values = Channels * band_rows;
  for (int64_t column = 0; column < filter.outputs(); ++column, to += values) {
    const auto [first, count, weights] = filter[column];
    int32_t sums[values];
    std::ranges::fill(sums, one_half);
    for (int64_t tap = 0; tap < count; ++tap) {
      const uint8_t* const from = columns + (first + tap) * values;
      const int32_t weight = weights[tap];
#pragma omp simd simdlen(band_rows)
      for (int at = 0; at < values; ++at) sums[at] += weight * from[at];
    }
#pragma omp simd simdlen(band_rows)
    for (int at = 0; at < values; ++at) to[at] = to_pixel(sums[at]);
  }
}

/// Only the rows from `top` to before `end` are filled.
TESSERA_VECTORISED Image filter_across(const Image& image, const Filter& filter, int64_t top, int64_t end) {
  Image result(image.height, filter.outputs(), image.channels);
  const int64_t channels = image.channels;
  std::vector<uint8_t> inputs(image.width * channels * band_rows);
  std::vector<uint8_t> outputs(result.width * channels * band_rows);
  for (; top < end; top += band_rows) {
    std::array<const uint8_t*, band_rows> from;
    std::array<uint8_t*, band_rows> to;
    for (int row = 0; row < band_rows; ++row) {
      from[row] = image.at(std::min(top + row, end - 1));
      to[row] = result.at(std::min(top + row, end - 1));
    }
    uint8_t* const in = inputs.data();
    const int64_t last = channels * filter.end_input();
#pragma omp simd
    for (int64_t at = channels * filter.first_input(); at < last; ++at) {
#pragma GCC unroll band_rows
      for (int row = 0; row < band_rows; ++row) in[at * band_rows + row] = from[row][at];
    }
    channels == 1 ? blend_columns<1>(in, filter, outputs.data()) : blend_columns<3>(in, filter, outputs.data());
    const uint8_t* const out = outputs.data();
    const int64_t count = channels * result.width;
#pragma omp simd
    for (int64_t at = 0; at < count; ++at) {
#pragma GCC unroll band_rows
      for (int row = 0; row < band_rows; ++row) to[row][at] = out[at * band_rows + row];
    }
  }
  return result;
}

/// Adds up whole rows, which vectorises whatever the channels.
TESSERA_VECTORISED void blend_rows(const Image& image, Filter::Taps taps, std::span<int32_t> sums, uint8_t* to) {
  std::ranges::fill(sums, one_half);
  for (int64_t tap = 0; tap < taps.count; ++tap) {
    const uint8_t* from = image.at(taps.first + tap);
    const int32_t weight = taps.weights[tap];
#pragma omp simd
    for (size_t at = 0; at < sums.size(); ++at) sums[at] += weight * from[at];
  }
#pragma omp simd
  for (size_t at = 0; at < sums.size(); ++at) to[at] = to_pixel(sums[at]);
}

Image filter_down(const Image& image, const Filter& filter) {
  Image result(filter.outputs(), image.width, image.channels);
  std::vector<int32_t> sums(image.width * image.channels);
  for (int64_t row = 0; row < result.height; ++row) blend_rows(image, filter[row], sums, result.at(row));
  return result;
}

}  // namespace

Image with_channels(Image image, int64_t channels) {
  if (image.channels == channels) return image;
  Image result(image.height, image.width, channels);
  if (channels == 1) {
    const uint8_t* colour = image.pixels.data();
    for (uint8_t& grey : result.pixels) {
      grey = (19595 * colour[0] + 38470 * colour[1] + 7471 * colour[2] + 32768) >> 16;
      colour += 3;
    }
  } else {
    uint8_t* colour = result.pixels.data();
    for (const uint8_t grey : image.pixels) colour = std::fill_n(colour, 3, grey);
  }
  return result;
}

Image resize(Image image, const Window& window, int64_t height, int64_t width, Interpolation interpolation) {
  const auto changes = [](int64_t inputs, double length, int64_t outputs) {
    return inputs != outputs || length != static_cast<double>(inputs);
  };
  std::optional<Filter> down;
  if (changes(image.height, window.height, height))
    down.emplace(image.height, window.top, window.height, height, interpolation);
  if (changes(image.width, window.width, width)) {
    image = filter_across(image, Filter(image.width, window.left, window.width, width, interpolation),
                          down ? down->first_input() : 0, down ? down->end_input() : image.height);
  }
  return down ? filter_down(image, *down) : std::move(image);
}

Image rotate(const Image& image, double degrees, Colour background) {
  const double sine = std::sin(degrees * std::numbers::pi / 180);
  const double cosine = std::cos(degrees * std::numbers::pi / 180);
  const double middle_row = static_cast<double>(image.height - 1) / 2;
  const double middle_column = static_cast<double>(image.width - 1) / 2;
  const auto pixel = [&](int64_t row, int64_t column) {
    const bool inside = 0 <= row && row < image.height && 0 <= column && column < image.width;
    return inside ? image.at(row, column) : background.data();
  };
  Image result(image.height, image.width, image.channels);
  uint8_t* to = result.pixels.data();
  for (int64_t row = 0; row < image.height; ++row) {
    for (int64_t column = 0; column < image.width; ++column) {
      const double y = middle_row + cosine * (row - middle_row) + sine * (column - middle_column);
      const double x = middle_column + cosine * (column - middle_column) - sine * (row - middle_row);
      const auto top = static_cast<int64_t>(std::floor(y));
      const auto left = static_cast<int64_t>(std::floor(x));
      const std::array around{pixel(top, left), pixel(top, left + 1), pixel(top + 1, left), pixel(top + 1, left + 1)};
      const double down = y - top;
      const double across = x - left;
      for (int64_t channel = 0; channel < image.channels; ++channel) {
        const double upper = around[0][channel] + across * (around[1][channel] - around[0][channel]);
        const double lower = around[2][channel] + across * (around[3][channel] - around[2][channel]);
        *to++ = static_cast<uint8_t>(std::lrint(upper + down * (lower - upper)));
      }
    }
  }
  return result;
}

}  // namespace tessera
