#pragma once

#include <vector>

#include <tessera/core/safetensors.h>

namespace tessera {

struct Batch {
  Tensor inputs;  ///< [B, ...] with axis 1 innermost. Images are uint8 [B, C, H, W], channels-last.
  Tensor labels;  ///< int64 [B].
  /// For a loop of one's own: further tensors by name, and batches within this one. The loader fills neither.
  TensorMap extras;
  std::vector<Batch> nested;

  int64_t size() const { return labels.size(0); }
  /// With every tensor on `device`, at any depth. Those that are there already are shared.
  Batch to(Device device) const;
};

/// `(images / 255 - mean) / deviation` as channels-last `dtype`, from uint8 [B, C, H, W] with up to four channels.
/// `mean` and `deviation` hold one value, or one per channel. A graph can replay it.
Tensor normalize_images(const Tensor& images, const std::vector<double>& mean, const std::vector<double>& deviation,
                        DType dtype);

}  // namespace tessera
