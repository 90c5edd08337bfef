#include <memory>
#include <new>

#if TESSERA_WITH_AVIF
#include <avif/avif.h>
#endif

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>

namespace tessera::formats {

#if TESSERA_WITH_AVIF
namespace {

void require_sound_avif(avifResult result) {
  require<InputError>(result != AVIF_RESULT_NO_CODEC_AVAILABLE, "it is AVIF, and this libavif has no AV1 decoder");
  require<InputError>(result == AVIF_RESULT_OK, "the AVIF data is damaged or cut short ({})",
                      std::string_view(avifResultToString(result)));
}

/// AVIF turns an image to the left in quarters, and then may mirror it. This is the same as an EXIF orientation.
uint32_t orientation_of(const avifImage& image) {
  constexpr uint32_t codes[4][3] = {{1, 4, 2}, {8, 5, 7}, {3, 2, 4}, {6, 7, 5}};
  const auto [axis] = image.imir;  // libavif's versions name this field differently
  const int quarters = (image.transformFlags & AVIF_TRANSFORM_IROT) != 0 ? image.irot.angle % 4 : 0;
  return codes[quarters][(image.transformFlags & AVIF_TRANSFORM_IMIR) != 0 ? 1 + axis % 2 : 0];
}

}  // namespace

Image decode_avif(Bytes bytes, const DecodeOptions& options) {
  const std::unique_ptr<avifDecoder, void (*)(avifDecoder*)> decoder(avifDecoderCreate(), avifDecoderDestroy);
  if (!decoder) throw std::bad_alloc();
  decoder->strictFlags = AVIF_STRICT_DISABLED;  // early encoders left out boxes that no pixel depends on
  decoder->ignoreExif = decoder->ignoreXMP = AVIF_TRUE;
  require_sound_avif(avifDecoderSetIOMemory(decoder.get(), bytes.data(), bytes.size()));
  require_sound_avif(avifDecoderParse(decoder.get()));
  require_usable_size(decoder->image->height, decoder->image->width, options);
  require_sound_avif(avifDecoderNextImage(decoder.get()));

  const avifImage& stored = *decoder->image;
  require_usable_size(stored.height, stored.width, options);  // the frame has the last word
  Image image(stored.height, stored.width, stored.alphaPlane != nullptr ? 4 : 3);
  avifRGBImage output{};
  avifRGBImageSetDefaults(&output, &stored);
  output.depth = 8;
  output.format = image.channels == 4 ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
  output.pixels = image.at(0);
  output.rowBytes = image.width * image.channels;
  require_sound_avif(avifImageYUVToRGB(&stored, &output));
  if (image.channels == 4) image = laid_over(image, options.background);
  return oriented(std::move(image), orientation_of(stored));
}
#else
Image decode_avif(Bytes, const DecodeOptions&) { refuse_without_library("AVIF", "libavif"); }
#endif

}  // namespace tessera::formats
