#include <cmath>

#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/train/utilities/unnormalize.h>

namespace tessera {

UnNormalize::UnNormalize(std::vector<double> mean, std::vector<double> deviation, std::optional<double> rescale_factor)
    : mean_(std::move(mean)),
      deviation_(std::move(deviation)),
      signed_pixels_(rescale_factor && std::abs(*rescale_factor - 1.0 / 255) > 1e-6) {}

Tensor UnNormalize::operator()(const Tensor& images) const {
  require_floating("UnNormalize", images);
  require(images.rank() == 3 || images.rank() == 4, "UnNormalize: needs [C, H, W] or [B, C, H, W], but got {}", images);
  const auto per_channel = [&](const std::vector<double>& values) {
    const int64_t count = std::ssize(values);
    require(count == 1 || count == images.size(-3), "UnNormalize: got {} means and {} deviations for {} channels",
            mean_.size(), deviation_.size(), images.size(-3));
    return from_values(values, {count, 1, 1}).to(wide(images.dtype())).to(images.device());
  };
  const Tensor pixels = images.to(wide(images.dtype())) * per_channel(deviation_) + per_channel(mean_);
  return clamp(signed_pixels_ ? pixels / 2 + 0.5 : pixels, 0, 1).to(images.dtype());
}

}  // namespace tessera
