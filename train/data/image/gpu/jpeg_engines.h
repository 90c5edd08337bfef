// The JPEG engines of data-centre GPUs, which decode beside the multiprocessors.
#pragma once

#include <optional>

#include <tessera/core/device.h>
#include <tessera/train/data/image/image.h>
#include <tessera/train/files/bytes.h>

namespace tessera {

/// A baseline JPEG file in colour, of which each square of `reduction` pixels a side is to become one.
struct ReducedJpeg {
  Bytes bytes;
  int height;
  int width;
  int reduction;
};

/// Nothing if the device has no engines, or they refuse this file. The calls of several threads share a batch, and
/// sleep while it is decoded.
std::optional<Image> decode_on_engines(Device device, const ReducedJpeg& file);

/// Whether this process has given engines any file.
bool jpeg_engines_are_in_use();

}  // namespace tessera
