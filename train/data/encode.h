#pragma once

#include <string>

#include <tessera/train/data/image.h>

namespace tessera {

/// The bytes of a PNG file.
std::string encode_png(const Image& image);

}  // namespace tessera
