#include <algorithm>
#include <cmath>

#include <tessera/core/error.h>
#include <tessera/core/utf8.h>
#include <tessera/train/data/image/codec.h>
#include <tessera/train/report/html.h>
#include <tessera/train/report/jpeg.h>

namespace tessera::report {
namespace {

std::string base64(std::string_view bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string result;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(bytes.size() - at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < 3; ++i) bits = bits << 8 | (i < count ? static_cast<uint8_t>(bytes[at + i]) : 0);
    for (size_t i = 0; i < 4; ++i) result += i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return result;
}

Image shrunk(const Image& image, double factor) {
  const auto side = [&](int64_t pixels) { return std::max<int64_t>(pixels * factor, 1); };
  return resize(image, whole(image), side(image.height), side(image.width));
}

std::string fitted_element(Image image, std::string_view description, size_t bytes, bool may_be_lossy) {
  while (true) {
    const std::string png = encode_png(image);
    const std::string jpeg = may_be_lossy ? encode_jpeg(image) : "";
    const bool lossy = may_be_lossy && 2 * jpeg.size() < png.size();
    std::string element = text(R"(<img alt="{}" src="data:image/{};base64,{}">)", escaped(description),
                               lossy ? "jpeg" : "png", base64(lossy ? jpeg : png));
    if (element.size() <= bytes || image.height * image.width == 1) return element;
    image = shrunk(image, 0.9 * std::sqrt(static_cast<double>(bytes) / element.size()));
  }
}

}  // namespace

std::string escaped(std::string_view input, size_t longest) {
  std::string result;
  for (size_t at = 0; at < input.size();) {
    const auto [code, bytes] = first_character(input.substr(at));
    const std::string_view character = input.substr(at, std::max<size_t>(bytes, 1));
    at += character.size();
    if (at > longest) return result + "…";
    if (character.find_first_of("<>&\"'") == 0) {
      result += text("&#{};", static_cast<int>(code));
    } else {
      result += bytes == 0 || (code < ' ' && code != '\n' && code != '\t') ? "\ufffd" : character;
    }
  }
  return result;
}

std::string grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (int64_t at = std::ssize(digits) - 3; at > (number < 0 ? 1 : 0); at -= 3) digits.insert(at, 1, ',');
  return digits;
}

std::string rounded(double number) {
  const double size = std::abs(number);
  return 1000 <= size && size < 1e15 ? grouped(std::llround(number)) : text("{:.4g}", number);
}

std::string image_element(Image image, std::string_view description, size_t bytes) {
  return fitted_element(std::move(image), description, bytes, /*may_be_lossy=*/false);
}

std::string thumbnail_element(const Image& image, size_t bytes) {
  const double factor = 128.0 / static_cast<double>(std::max(image.height, image.width));
  return fitted_element(factor < 1 ? shrunk(image, factor) : image, "", bytes, /*may_be_lossy=*/true);
}

}  // namespace tessera::report
