#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string_view>
#include <system_error>

#include <tessera/core/error.h>
#include <tessera/train/data/decode.h>
#include <tessera/train/data/formats/formats.h>

namespace tessera {
namespace {

using Decoder = Image (*)(Bytes, const DecodeOptions&);

constexpr size_t signature_bytes = 4;
constexpr std::string_view extensions[] = {".jpg", ".jpeg", ".png", ".pgm", ".ppm", ".pnm"};

/// Null if no format begins so.
Decoder decoder_for(Bytes bytes) {
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (start.starts_with("\xFF\xD8\xFF")) return formats::decode_jpeg;
  if (start.starts_with("\x89PNG")) return formats::decode_png;
  for (const char* magic : {"P2", "P3", "P5", "P6"}) {
    if (start.starts_with(magic) && bytes.size() > 2 && std::isspace(bytes[2]) != 0) return formats::decode_netpbm;
  }
  return nullptr;
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// The first `limit` bytes of a file, or all if it has fewer.
std::vector<uint8_t> read_start(const std::filesystem::path& path, uintmax_t limit, std::error_code& error) {
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return {};
  std::vector<uint8_t> bytes(std::min(size, limit));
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

Image decode_image(Bytes bytes, const DecodeOptions& options) {
  require<InputError>(!bytes.empty(), "it is empty");
  const Decoder decoder = decoder_for(bytes);
  require<InputError>(decoder != nullptr, "it is not a JPEG, PNG, PGM or PPM image");
  return decoder(bytes, options);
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

bool is_image_file(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (std::ranges::count(extensions, extension) > 0) return true;
  std::error_code error;
  const std::vector<uint8_t> start = read_start(path, signature_bytes, error);
  return !error && decoder_for(start) != nullptr;
}

}  // namespace tessera
