// Image files, told apart by their content.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <tessera/core/device.h>
#include <tessera/train/data/image/image.h>
#include <tessera/train/files/bytes.h>

namespace tessera {

/// For messages.
inline constexpr std::string_view image_formats = "JPEG, PNG, BMP, WebP, GIF, TIFF, AVIF, PGM or PPM";

struct DecodeOptions {
  Colour background{255, 255, 255};       ///< What shows through transparency.
  int64_t max_pixels = int64_t{1} << 27;  ///< A larger image is refused from its header.
  /// If set, a JPEG is decoded at 1/2, 1/4 or 1/8 of its size, as long as its shorter side keeps so many pixels.
  std::optional<int64_t> least_side;
  /// The JPEG engines of this GPU, if it has any, decode such files. Their pixels differ a little from the CPU's.
  Device device = Device::cpu();
};

/// The upright image, or the first of several. Throws `InputError` with the reason, to which the caller adds the place.
Image decode_image(Bytes bytes, const DecodeOptions& options = {});

/// The same from a file, which errors name.
Image read_image(const std::filesystem::path& path, const DecodeOptions& options = {});

bool has_image_extension(const std::filesystem::path& name);

/// Whether a file is meant to be an image that `read_image` reads.
bool is_image_file(const std::filesystem::path& path);

/// The same in more detail. GIF, TIFF and AVIF are the `further` formats, which a run may do without.
enum class ImageKind { none, basic, further };
ImageKind image_kind(const std::filesystem::path& path);

/// The bytes of a PNG file.
std::string encode_png(const Image& image);

}  // namespace tessera
