#pragma once

#include <optional>

#include <tessera/core/tensor.h>

namespace tessera {

/// Turns a model's input back into pixels in [0, 1], to be looked at.
class UnNormalize {
 public:
  /// `mean` and `deviation` hold one value, or one per channel. `rescale_factor` is what the bytes were multiplied by
  /// before that; any but 1/255 is taken to have put them in [-1, 1].
  UnNormalize(std::vector<double> mean, std::vector<double> deviation,
              std::optional<double> rescale_factor = std::nullopt);

  /// A new tensor, from floating images [C, H, W] or [B, C, H, W].
  Tensor operator()(const Tensor& images) const;

 private:
  std::vector<double> mean_;
  std::vector<double> deviation_;
  bool signed_pixels_;
};

}  // namespace tessera
