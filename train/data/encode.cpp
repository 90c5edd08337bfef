#include <png.h>

#include <tessera/core/error.h>
#include <tessera/train/data/encode.h>

namespace tessera {

std::string encode_png(const Image& image) {
  require(image.channels == 1 || image.channels == 3, "encode_png: the image has {} channels, but needs 1 or 3",
          image.channels);
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(image.width),
                   .height = static_cast<png_uint_32>(image.height),
                   .format = image.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string bytes(size, '\0');
  const int written = png_image_write_to_memory(&header, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr);
  require(written != 0, "encode_png: {}", std::string_view(header.message));
  bytes.resize(size);
  return bytes;
}

}  // namespace tessera
