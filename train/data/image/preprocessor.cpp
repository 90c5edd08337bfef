#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include <tessera/core/error.h>
#include <tessera/train/data/image/jitter.h>
#include <tessera/train/data/image/preprocessor.h>

namespace tessera {
namespace {

Colour to_colour(const std::vector<double>& shares) {
  Colour colour{};
  for (size_t channel = 0; channel < colour.size(); ++channel) {
    colour[channel] = static_cast<uint8_t>(std::lround(255 * shares[channel % shares.size()]));
  }
  return colour;
}

/// Halves go to the even side, as in Python, so that padding gives Pillow's pixels.
int64_t round_to_even(double value) { return std::llrint(value); }

/// A run of pixels, which may go on into the next rows.
void paint(Image& image, int64_t row, int64_t column, int64_t count, Colour colour) {
  for (uint8_t* to = image.at(row, column); count > 0; --count) to = std::copy_n(colour.data(), image.channels, to);
}

Image centred_on(const Image& image, int64_t height, int64_t width, Colour background) {
  Image canvas(height, width, image.channels);
  paint(canvas, 0, 0, height * width, background);
  const int64_t top = round_to_even((height - image.height) / 2.);
  const int64_t left = round_to_even((width - image.width) / 2.);
  for (int64_t row = 0; row < image.height; ++row) {
    std::copy(image.at(row), image.at(row + 1), canvas.at(top + row, left));
  }
  return canvas;
}

/// What is left when `image` is resized to cover the input's size over `share`, and the input is cut from its centre.
/// Each length is rounded as the libraries round it.
Window central_share(const Image& image, const DataOptions& data, double share) {
  auto height = static_cast<int64_t>(data.height() / share);
  auto width = static_cast<int64_t>(data.width() / share);
  if (image.width * height > image.height * width) {
    width = height * image.width / image.height;
  } else {
    height = width * image.height / image.width;
  }
  const auto half = [&](int64_t rest) {
    return data.crop_rounding == CropRounding::even ? round_to_even(rest / 2.) : rest / 2;
  };
  const auto rows = [&](int64_t resized) { return static_cast<double>(resized * image.height) / height; };
  const auto columns = [&](int64_t resized) { return static_cast<double>(resized * image.width) / width; };
  return {rows(half(height - data.height())), columns(half(width - data.width())), rows(data.height()),
          columns(data.width())};
}

/// By how much the sides of a window shrink, for its share of the area to be uniform from `augment.crop` to 1.
double choose_side(const AugmentOptions& augment, RandomStream& random) {
  return std::sqrt(std::lerp(1.0, augment.crop, random.uniform()));
}

/// A random resized crop: anywhere in the image, with a share of the area of `base`, and about its proportions. As in
/// torchvision, it gives up after ten windows that do not fit.
std::optional<Window> reshaped_window(const Image& image, const Window& base, const AugmentOptions& augment,
                                      RandomStream& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double side = choose_side(augment, random);
    const double widening = std::pow(augment.aspect, random.uniform() - 0.5);
    const double height = base.height * side / widening;
    const double width = base.width * side * widening;
    if (height > image.height || width > image.width) continue;
    return Window{random.uniform() * (image.height - height), random.uniform() * (image.width - width), height, width};
  }
  return std::nullopt;
}

/// Only what varies draws a number.
ColourChange choose_colours(const AugmentOptions& augment, RandomStream& random) {
  const auto within = [&](double reach) { return reach > 0 ? reach * (2 * random.uniform() - 1) : 0; };
  return {1 + within(augment.brightness), 1 + within(augment.contrast), 1 + within(augment.saturation),
          within(augment.hue)};
}

/// Random erasing (Zhong et al., 2020), with torchvision's ranges and its ten attempts.
void erase_rectangle(Image& image, Colour colour, RandomStream& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = std::lerp(0.02, 0.33, random.uniform()) * image.height * image.width;
    const double tallness = 0.3 * std::pow(3.3 / 0.3, random.uniform());
    const int64_t height = std::llround(std::sqrt(area * tallness));
    const int64_t width = std::llround(std::sqrt(area / tallness));
    if (height >= image.height || width >= image.width) continue;
    const int64_t top = random.between(0, image.height - height);
    const int64_t left = random.between(0, image.width - width);
    for (int64_t row = top; row < top + height; ++row) paint(image, row, left, width, colour);
    return;
  }
}

struct Move {
  int64_t down = 0;
  int64_t across = 0;
  bool mirror = false;
};

template <int Channels>
void copy_moved(const Image& image, Move move, uint8_t* to) {
  const int64_t last = image.width - 1;
  for (int64_t row = 0; row < image.height; ++row) {
    const uint8_t* from = image.at(std::clamp<int64_t>(row - move.down, 0, image.height - 1));
    for (int64_t column = 0; column <= last; ++column) {
      const int64_t source = std::clamp<int64_t>((move.mirror ? last - column : column) - move.across, 0, last);
      for (int channel = 0; channel < Channels; ++channel) *to++ = from[source * Channels + channel];
    }
  }
}

}  // namespace

Preprocessor::Preprocessor(DataOptions data, const AugmentOptions& augment)
    : data_(std::move(data)), augment_(data_.augmented ? augment : AugmentOptions{}) {
  data_.check();
  decoding_ = {.background = to_colour(data_.background), .max_pixels = data_.max_pixels};
  if (data_.scaled_decoding != ScaledDecoding::always) return;
  decoding_.device = data_.decoding_device;
  // So that no window has fewer pixels than the input.
  const double least_share =
      augment_.crop < 1 ? std::sqrt(augment_.crop / augment_.aspect) : data_.crop_share.value_or(1);
  decoding_.least_side = std::llround(std::min(std::ceil(std::max(data_.height(), data_.width()) / least_share), 1e9));
}

Window Preprocessor::choose_window(const Image& image, RandomStream& random) const {
  if (data_.crop_share && augment_.crop == 1) return central_share(image, data_, *data_.crop_share);
  Window window = whole(image);
  const auto shrink = [&](double height, double width, double down, double across) {
    window = {window.top + down * (window.height - height), window.left + across * (window.width - width), height,
              width};
  };
  if (data_.fit == Fit::crop) {
    const double aspect = static_cast<double>(data_.width()) / static_cast<double>(data_.height());
    shrink(std::min(window.height, window.width / aspect), std::min(window.width, window.height * aspect), 0.5, 0.5);
  }
  if (augment_.aspect > 1) return reshaped_window(image, window, augment_, random).value_or(window);
  if (augment_.crop < 1) {
    const double side = choose_side(augment_, random);
    const double down = random.uniform();
    shrink(side * window.height, side * window.width, down, random.uniform());
  }
  return window;
}

Image Preprocessor::resized(Image image, const Window& window) const {
  int64_t height = data_.height();
  int64_t width = data_.width();
  if (data_.fit == Fit::pad && window.width * height > window.height * width) {
    height = std::max<int64_t>(round_to_even(window.height / window.width * width), 1);
  } else if (data_.fit == Fit::pad) {
    width = std::max<int64_t>(round_to_even(window.width / window.height * height), 1);
  }
  return resize(std::move(image), window, height, width, data_.interpolation);
}

void Preprocessor::apply(Image image, RandomStream& random, std::span<uint8_t> input) const {
  const Window window = choose_window(image, random);
  image = resized(with_channels(std::move(image), data_.channels), window);
  change_colours(image, choose_colours(augment_, random));
  if (data_.fit == Fit::pad) image = centred_on(image, data_.height(), data_.width(), decoding_.background);
  if (augment_.rotate > 0) image = rotate(image, augment_.rotate * (2 * random.uniform() - 1), decoding_.background);
  if (augment_.erase > 0 && random.uniform() < augment_.erase) erase_rectangle(image, to_colour(data_.mean), random);
  require(input.size() == image.pixels.size(), "Preprocessor: the input has {} bytes, but needs {}", input.size(),
          image.pixels.size());

  Move move;
  if (augment_.shift > 0) {
    move.down = random.between(-augment_.shift, augment_.shift);
    move.across = random.between(-augment_.shift, augment_.shift);
  }
  move.mirror = augment_.flip && random.uniform() < 0.5;
  (image.channels == 1 ? copy_moved<1> : copy_moved<3>)(image, move, input.data());
}

Image Preprocessor::reduced(Image image) const {
  image = with_channels(std::move(image), data_.channels);
  if (augment_.crop < 1 || augment_.aspect > 1 || data_.crop_share) return image;
  RandomStream unused(RandomKey{});
  const Window window = choose_window(image, unused);
  return resized(std::move(image), window);
}

}  // namespace tessera
