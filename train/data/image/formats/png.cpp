#include <cstdio>
#include <cstring>
#include <new>
#include <utility>

#include <png.h>

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>

namespace tessera::formats {
namespace {

/// Owns libpng's state, feeds it from memory, and turns its errors into exceptions.
class Reader {
 public:
  explicit Reader(Bytes bytes)
      : rest_(bytes),
        state_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, escape, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(state_)) {
    png_set_read_fn(state_, this, feed);
  }
  ~Reader() { png_destroy_read_struct(&state_, &info_, nullptr); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  template <class Calls>
  void run(const Calls& calls) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (completes(escape_, [&] { calls(state_, info_); })) return;
    require<InputError>(!cut_short_, "the PNG data is cut short");
    fail<InputError>("bad PNG data ({})", std::string_view(message_));
  }

  int64_t height() const { return png_get_image_height(state_, info_); }
  int64_t width() const { return png_get_image_width(state_, info_); }
  int64_t channels() const { return png_get_channels(state_, info_); }

  Bytes exif() const {
    png_uint_32 size = 0;
    png_bytep data = nullptr;
    png_get_eXIf_1(state_, info_, &size, &data);
    return {data, size};
  }

 private:
  static void escape(png_structp state, png_const_charp message) {
    auto& reader = *static_cast<Reader*>(png_get_error_ptr(state));
    std::snprintf(reader.message_, sizeof reader.message_, "%s", message);
    std::longjmp(reader.escape_, 1);
  }

  static void feed(png_structp state, png_bytep to, size_t count) {
    auto& reader = *static_cast<Reader*>(png_get_io_ptr(state));
    reader.cut_short_ = count > reader.rest_.size();
    if (reader.cut_short_) png_error(state, "cut short");
    std::memcpy(to, reader.rest_.data(), count);
    reader.rest_ = reader.rest_.subspan(count);
  }

  Bytes rest_;
  png_structp state_;
  png_infop info_;
  std::jmp_buf escape_{};
  bool cut_short_ = false;
  char message_[200]{};
};

/// Skips text and colour profiles, of which libpng would inflate and keep up to a thousand, of 8 MB each.
void read_header(png_structp state, png_infop info) {
  static constexpr png_byte unused[] = "tEXt\0zTXt\0iTXt\0iCCP\0sPLT";
  png_set_keep_unknown_chunks(state, PNG_HANDLE_CHUNK_NEVER, unused, sizeof unused / 5);
  png_read_info(state, info);
}

/// Asks for 8-bit grey, colour, or colour with alpha, whatever the file holds.
void choose_output(png_structp state, png_infop info) {
  const bool transparent =
      (png_get_color_type(state, info) & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(state, info, PNG_INFO_tRNS) != 0;
  png_set_expand(state);
  png_set_strip_16(state);
  if (transparent) png_set_gray_to_rgb(state);
  png_set_interlace_handling(state);
  png_read_update_info(state, info);
}

}  // namespace

Image decode_png(Bytes bytes, const DecodeOptions& options) {
  Reader png(bytes);
  png.run(read_header);
  require_usable_size(png.height(), png.width(), options);
  png.run(choose_output);

  Image image(png.height(), png.width(), png.channels());
  std::vector<png_bytep> rows(image.height);
  for (int64_t row = 0; row < image.height; ++row) rows[row] = image.at(row);
  png.run([&](png_structp state, png_infop) { png_read_image(state, rows.data()); });
  if (image.channels == 4) image = laid_over(image, options.background);
  return upright(std::move(image), png.exif());
}

}  // namespace tessera::formats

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
