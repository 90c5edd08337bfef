#include <algorithm>
#include <memory>

#if TESSERA_WITH_WEBP
#include <webp/decode.h>
#include <webp/demux.h>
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

void require_sound_webp(bool sound) { require<InputError>(sound, "the WebP data is damaged or cut short"); }

Image still_image(Bytes bytes, const WebPBitstreamFeatures& features) {
  Image image(features.height, features.width, features.has_alpha != 0 ? 4 : 3);
  const auto decode_into = image.channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  const auto stride = static_cast<int>(image.width * image.channels);
  require_sound_webp(decode_into(bytes.data(), bytes.size(), image.at(0), image.pixels.size(), stride) != nullptr);
  return image;
}

Image first_frame(Bytes bytes) {
  const WebPData data{bytes.data(), bytes.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  WebPAnimInfo animation{};
  uint8_t* canvas = nullptr;
  int time = 0;
  require_sound_webp(decoder && WebPAnimDecoderGetInfo(decoder.get(), &animation) != 0 &&
                     WebPAnimDecoderGetNext(decoder.get(), &canvas, &time) != 0);
  Image image(animation.canvas_height, animation.canvas_width, 4);
  std::copy_n(canvas, image.pixels.size(), image.at(0));
  return image;
}

}  // namespace

Image decode_webp(Bytes bytes, const DecodeOptions& options) {
  WebPBitstreamFeatures features{};
  require_sound_webp(WebPGetFeatures(bytes.data(), bytes.size(), &features) == VP8_STATUS_OK);
  require_usable_size(features.height, features.width, options);
  Image image = features.has_animation != 0 ? first_frame(bytes) : still_image(bytes, features);
  if (image.channels == 4) image = laid_over(image, options.background);
  return upright(std::move(image), find_exif(bytes));
}
#else
Image decode_webp(Bytes, const DecodeOptions&) { refuse_without_library("WebP", "libwebp"); }
#endif

}  // namespace tessera::formats
