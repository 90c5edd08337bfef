// The decoders behind codec.h, and what they share.
#pragma once

#include <csetjmp>
#include <string_view>

#include <tessera/train/data/image/codec.h>

namespace tessera::formats {

Image decode_jpeg(Bytes bytes, const DecodeOptions& options);
Image decode_png(Bytes bytes, const DecodeOptions& options);
Image decode_netpbm(Bytes bytes, const DecodeOptions& options);
Image decode_bmp(Bytes bytes, const DecodeOptions& options);
Image decode_webp(Bytes bytes, const DecodeOptions& options);
Image decode_gif(Bytes bytes, const DecodeOptions& options);
Image decode_tiff(Bytes bytes, const DecodeOptions& options);
Image decode_avif(Bytes bytes, const DecodeOptions& options);

/// What the decoder of an optional format does in a build that lacks it.
[[noreturn]] void refuse_without_library(std::string_view format, std::string_view library);

bool begins_as_bmp(Bytes bytes);

inline bool begins_with(Bytes bytes, std::string_view start, size_t at = 0) {
  return bytes.size() >= at && to_letters(bytes).substr(at).starts_with(start);
}

/// Throws unless an image of this size has pixels, and no more than the limit and the memory allow.
void require_usable_size(int64_t height, int64_t width, const DecodeOptions& options);

/// The colours of red, green, blue and alpha, where `background` shows through.
Image laid_over(const Image& transparent, Colour background);

/// What may precede an EXIF block, and in JPEG must.
inline constexpr std::string_view exif_heading("Exif\0\0", 6);

/// Turns and mirrors `image` as the EXIF block asks. One that is empty or damaged asks for nothing.
Image upright(Image image, Bytes exif);
/// The same by the number of the orientation, from 1 to 8.
Image oriented(Image image, uint32_t code);

/// Runs `calls` into a C library that reports an error by jumping to `escape`, and returns whether they came to their
/// end. The jump runs no destructors, so `calls` must own nothing.
bool completes(std::jmp_buf& escape, const auto& calls) {
  if (setjmp(escape) != 0) return false;
  calls();
  return true;
}

}  // namespace tessera::formats
