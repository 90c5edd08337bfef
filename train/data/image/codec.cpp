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
#include <tessera/train/files/refusals.h>

namespace tessera {
namespace {

using Decoder = Image (*)(Bytes, const DecodeOptions&);

using formats::begins_with;

constexpr size_t signature_bytes = 64;
constexpr uintmax_t max_file_bytes = 1 << 30;
constexpr std::string_view extensions[] = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".pgm", ".ppm", ".pnm"};
constexpr std::string_view further_extensions[] = {".gif", ".tif", ".tiff", ".avif"};
/// Cameras' raw files begin as TIFF files do.
constexpr std::string_view raw_extensions[] = {".3fr", ".arw", ".cr2", ".dcr", ".dng", ".erf", ".iiq", ".kdc",
                                               ".mos", ".nef", ".nrw", ".pef", ".sr2", ".srf", ".srw"};

/// Null if no such format begins so.
Decoder basic_decoder_for(Bytes bytes) {
  if (begins_with(bytes, "\xFF\xD8\xFF")) return formats::decode_jpeg;
  if (begins_with(bytes, "\x89PNG")) return formats::decode_png;
  if (begins_with(bytes, "RIFF") && begins_with(bytes, "WEBP", 8)) return formats::decode_webp;
  if (formats::begins_as_bmp(bytes)) return formats::decode_bmp;
  for (const char* magic : {"P2", "P3", "P5", "P6"}) {
    if (begins_with(bytes, magic) && bytes.size() > 2 && std::isspace(bytes[2]) != 0) return formats::decode_netpbm;
  }
  return nullptr;
}

/// Its first box, of at most 255 bytes, lists the brands that the file conforms to.
bool begins_as_avif(Bytes bytes) {
  if (!begins_with(bytes, "ftyp", 4)) return false;
  for (size_t at = 8; at < bytes[3]; at += 4) {
    if (begins_with(bytes, "avif", at) || begins_with(bytes, "avis", at)) return true;
  }
  return false;
}

Decoder further_decoder_for(Bytes bytes) {
  if (begins_with(bytes, "GIF87a") || begins_with(bytes, "GIF89a")) return formats::decode_gif;
  for (const char* magic : {"II*\0", "MM\0*", "II+\0", "MM\0+"}) {
    if (begins_with(bytes, {magic, 4})) return formats::decode_tiff;
  }
  return begins_as_avif(bytes) ? formats::decode_avif : nullptr;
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
  constexpr int64_t working_bytes = 8;  // four channels, and a copy of them or the decoder's own
  require_memory_for(height * width, working_bytes, "pixels");
}

void formats::refuse_without_library(std::string_view format, std::string_view library) {
  fail<InputError>("it is {0}, and this build has no {1}. Install {1}-dev, and build again.", format, library);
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
  if (const Decoder decoder = basic_decoder_for(bytes)) return decoder(bytes, options);
  if (const Decoder decoder = further_decoder_for(bytes)) return decoder(bytes, options);
  throw InputError(other_form(to_letters(bytes), text("a {} image", image_formats)));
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
  const std::string extension = lowercase(name.extension().string());
  return std::ranges::count(extensions, extension) + std::ranges::count(further_extensions, extension) > 0;
}

ImageKind image_kind(const std::filesystem::path& path) {
  const std::string extension = lowercase(path.extension().string());
  if (std::ranges::count(extensions, extension) > 0) return ImageKind::basic;
  std::error_code unreadable;
  const std::vector<uint8_t> start = read_start(path, signature_bytes, unreadable);
  if (basic_decoder_for(start) != nullptr) return ImageKind::basic;
  const bool further = std::ranges::count(further_extensions, extension) > 0 ||
                       (further_decoder_for(start) != nullptr && std::ranges::count(raw_extensions, extension) == 0);
  return further ? ImageKind::further : ImageKind::none;
}

bool is_image_file(const std::filesystem::path& path) { return image_kind(path) != ImageKind::none; }

}  // namespace tessera
