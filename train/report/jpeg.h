#pragma once

#include <string>

#include <tessera/train/data/image/image.h>

namespace tessera::report {

/// The bytes of a JPEG file, good enough to look at. Of a photograph they are a fifth of a PNG's.
std::string encode_jpeg(const Image& image);

}  // namespace tessera::report
