#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include <jpeglib.h>

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>
#include <tessera/train/report/jpeg.h>

namespace tessera::report {

std::string encode_jpeg(const Image& image) {
  std::jmp_buf escape;
  jpeg_error_mgr errors{};
  jpeg_compress_struct state{.err = jpeg_std_error(&errors), .client_data = &escape};
  errors.error_exit = [](j_common_ptr failed) { std::longjmp(*static_cast<std::jmp_buf*>(failed->client_data), 1); };
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  const bool written = formats::completes(escape, [&] {
    jpeg_create_compress(&state);
    jpeg_mem_dest(&state, &bytes, &size);
    state.image_width = image.width;
    state.image_height = image.height;
    state.input_components = static_cast<int>(image.channels);
    state.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&state);
    jpeg_set_quality(&state, 85, TRUE);
    state.optimize_coding = TRUE;
    jpeg_start_compress(&state, TRUE);
    for (int64_t row = 0; row < image.height; ++row) {
      auto* pixels = const_cast<uint8_t*>(image.at(row));
      jpeg_write_scanlines(&state, &pixels, 1);
    }
    jpeg_finish_compress(&state);
  });
  jpeg_destroy_compress(&state);
  require(written, "cannot write a JPEG of {} by {} pixels", image.width, image.height);
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(bytes, std::free);
  return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace tessera::report
