#include <cstdio>
#include <cstdlib>

#include <jpeglib.h>
#include <png.h>

#include "samples.h"

namespace tessera::test {

Image image_of(int64_t height, int64_t width, int64_t channels, const Pixels& pixels) {
  Image image(height, width, channels);
  EXPECT_EQ(image.pixels.size(), pixels.size());
  image.pixels = pixels;
  return image;
}

Image gradient(int64_t height, int64_t width, int64_t channels) {
  Image image(height, width, channels);
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        image.at(row, column)[channel] = 100 * row / height + 60 * column / width + 30 * channel;
      }
    }
  }
  return image;
}

::testing::AssertionResult alike(const Image& actual, const Image& expected, int tolerance) {
  const auto size = [](const Image& image) { return to_string(Shape{image.height, image.width, image.channels}); };
  if (size(actual) != size(expected)) {
    return ::testing::AssertionFailure() << size(actual) << " is not " << size(expected);
  }
  for (size_t i = 0; i < actual.pixels.size(); ++i) {
    if (std::abs(actual.pixels[i] - expected.pixels[i]) > tolerance) {
      return ::testing::AssertionFailure() << text("byte {} is {}, not {}", i, actual.pixels[i], expected.pixels[i]);
    }
  }
  return ::testing::AssertionSuccess();
}

std::string to_jpeg(Image image, const JpegStyle& style) {
  jpeg_compress_struct state{};
  jpeg_error_mgr errors{};
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&state, &bytes, &size);
  state.image_height = image.height;
  state.image_width = image.width;
  state.input_components = static_cast<int>(image.channels);
  state.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : image.channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, 100, TRUE);
  if (style.progressive) jpeg_simple_progression(&state);
  jpeg_start_compress(&state, TRUE);
  if (!style.exif.empty()) {
    const std::string marker = std::string("Exif\0\0", 6) + style.exif;
    jpeg_write_marker(&state, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(marker.data()), marker.size());
  }
  for (int64_t row = 0; row < image.height; ++row) {
    JSAMPROW line = image.at(row);
    jpeg_write_scanlines(&state, &line, 1);
  }
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

std::string to_png(int64_t height, int64_t width, Pixels samples, const PngStyle& style) {
  std::string file;
  png_structp state = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(state);
  const auto append = [](png_structp writer, png_bytep bytes, size_t count) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(bytes, bytes + count);
  };
  png_set_write_fn(state, &file, append, [](png_structp) {});
  png_set_IHDR(state, info, width, height, style.depth, style.colour_type,
               style.interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
               PNG_FILTER_TYPE_DEFAULT);
  std::vector<png_color> palette;
  palette.reserve(style.palette.size());
  for (const auto [red, green, blue] : style.palette) palette.push_back({red, green, blue});
  if (!palette.empty()) png_set_PLTE(state, info, palette.data(), static_cast<int>(palette.size()));
  if (!style.palette_alpha.empty()) {
    png_set_tRNS(state, info, style.palette_alpha.data(), static_cast<int>(style.palette_alpha.size()), nullptr);
  }
  std::vector<png_bytep> rows(height);
  for (int64_t row = 0; row < height; ++row) rows[row] = &samples[row * samples.size() / height];
  png_set_rows(state, info, rows.data());
  png_write_png(state, info, PNG_TRANSFORM_PACKING, nullptr);
  png_destroy_write_struct(&state, &info);
  return file;
}

std::string big_endian(uint32_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

Image decode(const std::string& file, const DecodeOptions& options) {
  return decode_image(Pixels(file.begin(), file.end()), options);
}

config::Path configured(const std::filesystem::path& path) { return {path, {"run.yaml", 3, "data.train.path"}}; }

DatasetContext grey_context(int64_t height, int64_t width) {
  return {.data = {.size = {height, width}, .channels = 1}};
}

Sample sample(const Dataset& dataset, int64_t index) {
  Pixels input(dataset.layout().bytes());
  RandomStream random({}, index);
  const int64_t label = dataset.read(index, random, input);
  return {input, label};
}

std::vector<std::string> class_names(const Dataset& dataset) {
  std::vector<std::string> names(dataset.classes());
  for (int64_t label = 0; label < dataset.classes(); ++label) names[label] = dataset.class_name(label);
  return names;
}

}  // namespace tessera::test
