#include <algorithm>

#include <tessera/train/data/image/formats/formats.h>

namespace tessera::formats {
namespace {

/// An EXIF block is a TIFF file: a byte order, the place of a directory, and there a count and entries of 12 bytes.
uint32_t orientation(Bytes exif) {
  constexpr uint32_t orientation_tag = 0x0112;
  constexpr uint32_t as_stored = 1;
  if (begins_with(exif, exif_heading)) exif = exif.subspan(exif_heading.size());
  if (exif.size() < 8) return as_stored;
  const std::endian order = exif[0] == 'I' ? std::endian::little : std::endian::big;
  const auto number = [&](size_t place, size_t bytes) -> uint32_t {
    return place + bytes > exif.size() ? 0 : unsigned_in(exif.subspan(place, bytes), order);
  };
  const size_t directory = number(4, 4);
  for (size_t entry = 0; entry < number(directory, 2); ++entry) {
    const size_t place = directory + 2 + 12 * entry;
    if (number(place, 2) != orientation_tag) continue;
    constexpr uint32_t long_type = 4;
    return number(place + 8, number(place + 2, 2) == long_type ? 4 : 2);
  }
  return as_stored;
}

}  // namespace

Image upright(Image image, Bytes exif) { return oriented(std::move(image), orientation(exif)); }

Image oriented(Image image, uint32_t code) {
  if (code < 2 || code > 8) return image;
  const bool transposed = code >= 5;
  const bool from_bottom = code == 3 || code == 4 || code == 6 || code == 7;
  const bool from_right = code == 2 || code == 3 || code == 7 || code == 8;

  Image result(transposed ? image.width : image.height, transposed ? image.height : image.width, image.channels);
  for (int64_t row = 0; row < result.height; ++row) {
    for (int64_t column = 0; column < result.width; ++column) {
      const int64_t down = transposed ? column : row;
      const int64_t across = transposed ? row : column;
      std::copy_n(
          image.at(from_bottom ? image.height - 1 - down : down, from_right ? image.width - 1 - across : across),
          image.channels, result.at(row, column));
    }
  }
  return result;
}

}  // namespace tessera::formats
