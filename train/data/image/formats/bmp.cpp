// BMP: a file header of 14 bytes, an image header that begins with its own size, perhaps masks and a palette, and then
// rows from the bottom up, each padded to 4 bytes. Numbers are little-endian.
#include <algorithm>
#include <bit>

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>

namespace tessera::formats {
namespace {

constexpr size_t file_header_bytes = 14;
constexpr uint32_t old_header_bytes = 12;  // OS/2's, with narrower numbers
constexpr uint32_t usual_header_bytes = 40;
enum Compression : uint32_t { none, runs_of_8, runs_of_4, masked, masked_with_alpha = 6 };

void require_bytes(Bytes bytes, size_t count) {
  require<InputError>(count <= bytes.size(), "the BMP data is cut short");
}

uint32_t number_at(Bytes bytes, size_t place, size_t count) {
  require_bytes(bytes, place + count);
  return unsigned_in(bytes.subspan(place, count), std::endian::little);
}

struct Header {
  explicit Header(Bytes file) : pixels_start(number_at(file, 10, 4)), size(number_at(file, 14, 4)) {
    const bool old = size == old_header_bytes;
    width = old ? int64_t{number_at(file, 18, 2)} : static_cast<int32_t>(number_at(file, 18, 4));
    height = old ? int64_t{number_at(file, 20, 2)} : static_cast<int32_t>(number_at(file, 22, 4));
    top_down = height < 0;
    height = std::abs(height);
    depth = number_at(file, old ? 24 : 28, 2);
    compression = old ? none : number_at(file, 30, 4);
    colours = old ? 0 : number_at(file, 46, 4);
  }

  bool has_masks() const { return compression == masked || compression == masked_with_alpha; }
  bool has_runs() const { return compression == runs_of_8 || compression == runs_of_4; }

  bool is_known() const {
    if (has_runs()) return depth == (compression == runs_of_8 ? 8 : 4);
    const bool direct = depth == 16 || depth == 24 || depth == 32;
    return has_masks() ? direct
                       : compression == none && (direct || depth == 1 || depth == 2 || depth == 4 || depth == 8);
  }

  int64_t row_in_image(int64_t stored_row) const { return top_down ? stored_row : height - 1 - stored_row; }

  size_t pixels_start;
  size_t size;
  int64_t width;
  int64_t height;
  bool top_down;
  uint32_t depth;
  uint32_t compression;
  uint32_t colours;
};

/// Turns a stored pixel into red, green, blue and perhaps alpha: through the palette, or by a mask for each.
class Painter {
 public:
  Painter(Bytes file, const Header& header) {
    if (header.depth <= 8) {
      const size_t entry_bytes = header.size == old_header_bytes ? 3 : 4;
      palette_.resize(size_t{1} << header.depth);
      const size_t used = header.colours == 0 ? palette_.size() : std::min<size_t>(header.colours, palette_.size());
      for (size_t entry = 0; entry < used; ++entry) {
        palette_[entry] = number_at(file, file_header_bytes + header.size + entry * entry_bytes, 3);
      }
    } else if (header.has_masks()) {
      const bool alpha = header.size >= usual_header_bytes + 16 || header.compression == masked_with_alpha;
      for (size_t channel = 0; channel < (alpha ? 4 : 3); ++channel) {
        masks_[channel] = number_at(file, file_header_bytes + usual_header_bytes + 4 * channel, 4);
      }
    } else if (header.depth == 16) {
      masks_ = {0x7C00, 0x3E0, 0x1F, 0};
    }
    channels_ = masks_[3] != 0 ? 4 : 3;
    require<InputError>(masks_[0] != 0 && masks_[1] != 0 && masks_[2] != 0, "bad BMP data (a colour has no bits)");
  }

  int64_t channels() const { return channels_; }

  void paint(uint32_t stored, uint8_t* pixel) const {
    if (!palette_.empty()) stored = palette_[stored];
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const int shift = std::countr_zero(masks_[channel]);
      const uint64_t full = masks_[channel] >> shift;
      const uint64_t value = stored >> shift & full;
      pixel[channel] = full == 255 ? value : value * 255 / full;
    }
  }

 private:
  std::vector<uint32_t> palette_;
  std::array<uint32_t, 4> masks_{0xFF0000, 0xFF00, 0xFF, 0};
  int64_t channels_;
};

/// Pixels of under 8 bits fill each byte from its top.
uint32_t pixel_at(Bytes row, int64_t column, uint32_t depth) {
  if (depth >= 8) return number_at(row, column * (depth / 8), depth / 8);
  return number_at(row, column * depth / 8, 1) >> (8 - depth - column * depth % 8) & ((1U << depth) - 1);
}

Image read_rows(Bytes pixels, const Header& header, const Painter& painter) {
  const int64_t stride = (header.width * header.depth + 31) / 32 * 4;
  require_bytes(pixels, stride * (header.height - 1) + (header.width * header.depth + 7) / 8);
  Image image(header.height, header.width, painter.channels());
  for (int64_t row = 0; row < header.height; ++row) {
    for (int64_t column = 0; column < header.width; ++column) {
      painter.paint(pixel_at(pixels.subspan(row * stride), column, header.depth),
                    image.at(header.row_in_image(row), column));
    }
  }
  return image;
}

/// Each pair of bytes is a count and the pixels to repeat. After a count of 0 comes a command instead.
Image read_runs(Bytes pixels, const Header& header, const Painter& painter) {
  enum Command : uint32_t { end_of_row, end_of_image, jump };
  Image image(header.height, header.width, 3);
  for (uint8_t* pixel = image.at(0); pixel != image.at(image.height); pixel += 3) painter.paint(0, pixel);
  int64_t row = 0;
  int64_t column = 0;
  const auto put = [&](uint32_t stored) {
    if (column < header.width) painter.paint(stored, image.at(header.row_in_image(row), column++));
  };
  for (size_t at = 0; row < header.height;) {
    const uint32_t count = number_at(pixels, at++, 1);
    const uint32_t value = number_at(pixels, at++, 1);
    if (count > 0) {
      for (uint32_t i = 0; i < count; ++i) put(pixel_at(pixels.subspan(at - 1), i % (8 / header.depth), header.depth));
    } else if (value == end_of_row || value == end_of_image) {
      row = value == end_of_row ? row + 1 : header.height;
      column = 0;
    } else if (value == jump) {
      column += number_at(pixels, at++, 1);
      row += number_at(pixels, at++, 1);
    } else {  // so many pixels as they are, padded to 2 bytes
      for (uint32_t i = 0; i < value; ++i) put(pixel_at(pixels.subspan(at), i, header.depth));
      at += (value * header.depth + 15) / 16 * 2;
    }
  }
  return image;
}

}  // namespace

bool begins_as_bmp(Bytes bytes) {
  if (bytes.size() < file_header_bytes + 4 || !begins_with(bytes, "BM")) return false;
  const uint32_t size = number_at(bytes, file_header_bytes, 4);
  return size == old_header_bytes || (usual_header_bytes <= size && size <= 124);
}

Image decode_bmp(Bytes bytes, const DecodeOptions& options) {
  const Header header(bytes);
  require_usable_size(header.height, header.width, options);
  require<InputError>(header.is_known(), "BMP data of {} bits with the compression {} is not supported", header.depth,
                      header.compression);
  const Painter painter(bytes, header);
  require_bytes(bytes, header.pixels_start);
  const Image image = (header.has_runs() ? read_runs : read_rows)(bytes.subspan(header.pixels_start), header, painter);
  return image.channels == 4 ? laid_over(image, options.background) : image;
}

}  // namespace tessera::formats
