#pragma once

#include <string>
#include <string_view>

#include <tessera/train/data/image/image.h>

namespace tessera::report {

/// `input` as text that HTML or SVG shows and never obeys, in an element or a quoted attribute. Beyond `longest` bytes
/// it ends in an ellipsis.
std::string escaped(std::string_view input, size_t longest = 200);

/// "1,234,567".
std::string grouped(int64_t number);

/// A figure to about four digits: "0.9012", "12,345" or "1.5e-05".
std::string rounded(double number);

/// An `img` element that holds its own pixels. The picture is shrunk until the element has at most `bytes`.
std::string image_element(Image image, std::string_view description, size_t bytes);
/// The same at no more than 128 pixels a side, and as a JPEG where that is much smaller.
std::string thumbnail_element(const Image& image, size_t bytes);

}  // namespace tessera::report
