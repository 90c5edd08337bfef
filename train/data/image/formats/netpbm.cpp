// PGM and PPM: "P", a digit for the kind, then the width, the height and the value of white in decimal, then samples.
#include <cctype>

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>

namespace tessera::formats {
namespace {

class Scanner {
 public:
  explicit Scanner(Bytes bytes) : rest_(bytes) {}

  void require_bytes(int64_t count) const {
    require<InputError>(std::ssize(rest_) >= count, "the PGM or PPM data is cut short");
  }

  int64_t binary(int64_t bytes) {
    int64_t value = 0;
    for (; bytes > 0; --bytes) value = value << 8 | take();
    return value;
  }

  int64_t decimal() {
    skip_blanks_and_comments();
    require<InputError>(std::isdigit(peek()) != 0, "bad PGM or PPM data (a number was expected)");
    int64_t value = 0;
    while (!rest_.empty() && std::isdigit(peek()) != 0) {
      value = 10 * value + (take() - '0');
      require<InputError>(value <= INT32_MAX, "bad PGM or PPM data (a number is too large)");
    }
    return value;
  }

  /// One blank ends the header. A header written as text on Windows has two, which only the length gives away.
  void end_header(int64_t pixel_bytes) {
    if (take() == '\r' && std::ssize(rest_) > pixel_bytes && peek() == '\n') take();
  }

 private:
  uint8_t peek() const {
    require_bytes(1);
    return rest_.front();
  }

  uint8_t take() {
    const uint8_t byte = peek();
    rest_ = rest_.subspan(1);
    return byte;
  }

  void skip_blanks_and_comments() {
    for (bool comment = false; comment || peek() == '#' || std::isspace(peek()) != 0;) {
      const uint8_t byte = take();
      comment = byte == '#' || (comment && byte != '\n' && byte != '\r');
    }
  }

  Bytes rest_;
};

}  // namespace

Image decode_netpbm(Bytes bytes, const DecodeOptions& options) {
  const bool binary = bytes[1] == '5' || bytes[1] == '6';
  const int64_t channels = bytes[1] == '3' || bytes[1] == '6' ? 3 : 1;
  Scanner scanner(bytes.subspan(2));
  const int64_t width = scanner.decimal();
  const int64_t height = scanner.decimal();
  const int64_t white = scanner.decimal();
  require_usable_size(height, width, options);
  require<InputError>(white >= 1 && white <= 65535, "bad PGM or PPM data (white is {}, not 1 to 65535)", white);

  const int64_t samples = height * width * channels;
  const int64_t sample_bytes = white > 255 ? 2 : 1;
  if (binary) scanner.end_header(samples * sample_bytes);
  scanner.require_bytes(binary ? samples * sample_bytes : samples);
  Image image(height, width, channels);
  for (uint8_t& pixel : image.pixels) {
    const int64_t value = binary ? scanner.binary(sample_bytes) : scanner.decimal();
    require<InputError>(value <= white, "bad PGM or PPM data (a sample is {}, but white is {})", value, white);
    pixel = white == 255 ? value : (value * 255 + white / 2) / white;
  }
  return image;
}

}  // namespace tessera::formats
