// Images and image files that the tests make for themselves.
#pragma once

#include <string>
#include <vector>

#include <tessera/train/data/image/codec.h>
#include <tessera/train/data/options.h>

#include "support/support.h"

namespace tessera::test {

using Pixels = std::vector<uint8_t>;
using Names = std::vector<std::string>;

Image image_of(int64_t height, int64_t width, int64_t channels, const Pixels& pixels);
/// Smooth enough for JPEG to keep, and different along every axis.
Image gradient(int64_t height, int64_t width, int64_t channels);

/// Whether the sizes are equal and no pixel is further off than `tolerance`.
::testing::AssertionResult alike(const Image& actual, const Image& expected, int tolerance = 0);

struct JpegStyle {
  bool progressive = false;
  std::string exif;
};
/// An image of four channels is written as CMYK.
std::string to_jpeg(Image image, const JpegStyle& style = {});

struct PngStyle {
  int colour_type = 0;
  int depth = 8;
  bool interlaced = false;
  std::vector<Colour> palette;
  Pixels palette_alpha;
};
/// `samples` has a byte for each sample, or two at depth 16.
std::string to_png(int64_t height, int64_t width, Pixels samples, const PngStyle& style = {});

/// As PNG and IDX files store a number.
std::string big_endian(uint32_t number);

Image decode(const std::string& file, const DecodeOptions& options = {});

/// As if line 3 of run.yaml had it for data.train.path.
config::Path configured(const std::filesystem::path& path);

/// A context for grey inputs of this size.
DatasetContext grey_context(int64_t height, int64_t width);

struct Sample {
  Pixels input;
  int64_t label;
};
Sample sample(const Dataset& dataset, int64_t index);

std::vector<std::string> class_names(const Dataset& dataset);

}  // namespace tessera::test
