#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string_view>
#include <system_error>

#include <tessera/core/error.h>
#include <tessera/train/data/image/codec.h>
#include <tessera/train/data/image/formats/formats.h>
#include <tessera/train/files/charsets.h>

namespace tessera {
namespace {

using Decoder = Image (*)(Bytes, const DecodeOptions&);

using formats::begins_with;

constexpr size_t signature_bytes = 18;
constexpr uintmax_t max_file_bytes = 1 << 30;
constexpr std::string_view extensions[] = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".pgm", ".ppm", ".pnm"};

/// Null if no format begins so.
Decoder decoder_for(Bytes bytes) {
  if (begins_with(bytes, "\xFF\xD8\xFF")) return formats::decode_jpeg;
  if (begins_with(bytes, "\x89PNG")) return formats::decode_png;
  if (begins_with(bytes, "RIFF") && begins_with(bytes, "WEBP", 8)) return formats::decode_webp;
  if (formats::begins_as_bmp(bytes)) return formats::decode_bmp;
  for (const char* magic : {"P2", "P3", "P5", "P6"}) {
    if (begins_with(bytes, magic) && bytes.size() > 2 && std::isspace(bytes[2]) != 0) return formats::decode_netpbm;
  }
  return nullptr;
}

/// What else is often found under an image's name, or null.
const char* other_content(Bytes bytes) {
  if (begins_with(bytes, "GIF8")) return "a GIF image";
  if (begins_with(bytes, "II*") || begins_with(bytes, {"MM\0*", 4})) return "a TIFF image";
  if (begins_with(bytes, "ftyp", 4)) return "a HEIC or AVIF image, or a video";
  if (begins_with(bytes, "version https://git-lfs")) return "a Git LFS pointer";
  return begins_with(bytes, "<!") || begins_with(bytes, "<html") ? "a web page" : nullptr;
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// The first `count` bytes of a file, or all if it has fewer.
std::vector<uint8_t> read_start(const std::filesystem::path& path, uintmax_t count, std::error_code& error) {
  const uintmax_t size = std::min(std::filesystem::file_size(path, error), count);
  if (!error && size > max_file_bytes) error = std::make_error_code(std::errc::file_too_large);
  if (error) return {};
  std::vector<uint8_t> bytes(size);
  const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rb"));
  if (file && !bytes.empty()) bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0) error.assign(errno, std::generic_category());
  return bytes;
}

}  // namespace

void formats::require_usable_size(int64_t height, int64_t width, const DecodeOptions& options) {
  require<InputError>(height > 0 && width > 0, "it has no pixels");
  require<InputError>(height <= options.max_pixels / width, "its {} x {} pixels are more than data.max_pixels, {}",
                      width, height, options.max_pixels);
}

Image formats::laid_over(const Image& transparent, Colour background) {
  Image image(transparent.height, transparent.width, 3);
  uint8_t* to = image.pixels.data();
  for (const uint8_t* from = transparent.at(0); from != transparent.at(transparent.height); from += 4) {
    const int alpha = from[3];
    for (int channel = 0; channel < 3; ++channel) {
      *to++ = (from[channel] * alpha + background[channel] * (255 - alpha) + 127) / 255;
    }
  }
  return image;
}

Image decode_image(Bytes bytes, const DecodeOptions& options) {
  require<InputError>(!bytes.empty(), "it is empty");
  const Decoder decoder = decoder_for(bytes);
  if (decoder != nullptr) return decoder(bytes, options);
  const char* other = other_content(bytes);
  fail<InputError>("it is {}not a {} image", other != nullptr ? text("{}, ", std::string_view(other)) : "",
                   image_formats);
}

Image read_image(const std::filesystem::path& path, const DecodeOptions& options) {
  std::error_code error;
  const std::vector<uint8_t> bytes = read_start(path, UINTMAX_MAX, error);
  if (error) fail<InputError>("{}: cannot read the image: {}", path, error.message());
  try {
    return decode_image(bytes, options);
  } catch (const InputError& reason) {
    fail<InputError>("{}: cannot read the image: {}", path, reason.what());
  }
}

bool has_image_extension(const std::filesystem::path& name) {
  return std::ranges::count(extensions, lowercase(name.extension().string())) > 0;
}

bool is_image_file(const std::filesystem::path& path) {
  if (has_image_extension(path)) return true;
  std::error_code error;
  const std::vector<uint8_t> start = read_start(path, signature_bytes, error);
  return !error && decoder_for(start) != nullptr;
}

}  // namespace tessera
