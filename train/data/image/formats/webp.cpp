#include <algorithm>

#if TESSERA_WITH_WEBP
#include <webp/decode.h>
#endif

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>

namespace tessera::formats {

#if TESSERA_WITH_WEBP
namespace {

/// After 12 bytes a WebP file is a row of chunks: a name, a little-endian size, and a content padded to 2 bytes.
Bytes find_exif(Bytes file) {
  for (size_t at = 12; at + 8 <= file.size();) {
    const size_t size = unsigned_in(file.subspan(at + 4, 4), std::endian::little);
    const Bytes content = file.subspan(at + 8, std::min(size, file.size() - at - 8));
    if (begins_with(file, "EXIF", at)) return content;
    at += 8 + size + size % 2;
  }
  return {};
}

}  // namespace

Image decode_webp(Bytes bytes, const DecodeOptions& options) {
  WebPBitstreamFeatures features{};
  require<InputError>(WebPGetFeatures(bytes.data(), bytes.size(), &features) == VP8_STATUS_OK,
                      "the WebP data is damaged or cut short");
  require<InputError>(features.has_animation == 0, "it is an animated WebP, but a still image is needed");
  require_usable_size(features.height, features.width, options);
  Image image(features.height, features.width, features.has_alpha != 0 ? 4 : 3);
  const auto decode_into = image.channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  const auto stride = static_cast<int>(image.width * image.channels);
  require<InputError>(decode_into(bytes.data(), bytes.size(), image.at(0), image.pixels.size(), stride) != nullptr,
                      "the WebP data is damaged or cut short");
  if (image.channels == 4) image = laid_over(image, options.background);
  return upright(std::move(image), find_exif(bytes));
}
#else
Image decode_webp(Bytes, const DecodeOptions&) {
  fail<InputError>("it is WebP, and this build has no libwebp. Install libwebp-dev, and build again.");
}
#endif

}  // namespace tessera::formats
