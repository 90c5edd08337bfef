#include <algorithm>
#include <cmath>
#include <limits>

#include <tessera/nn/margins.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

Tensor lengths_of(const Tensor& features) { return sqrt(sum(square(flatten(features, 1)), {1})); }
Tensor clipped(const Tensor& lengths) { return clamp(lengths, 1e-3, 100); }

}  // namespace

void FeatureLengths::observe(const Tensor& features, const Tensor& labels) const {
  constexpr double rate = 0.01;
  const NoGrad no_grad;
  const Tensor valid = labels >= 0;
  const Tensor unclipped = lengths_of(features);
  const Tensor lengths = clipped(unclipped);
  const Tensor count = where(isfinite(sum(where(valid, unclipped, 0))), sum(valid).to(lengths.dtype()), 0);
  const Tensor batch_mean = sum(where(valid, lengths, 0)) / count;
  const Tensor batch_deviation = sqrt(sum(where(valid, square(lengths - batch_mean), 0)) / (count - 1));
  store({mean, /*add=*/true}, where(count > 0, rate * (batch_mean - mean), 0));
  store({deviation, /*add=*/true}, where(count > 1, rate * (batch_deviation - deviation), 0));
}

SampleMargins FeatureLengths::margins(const Tensor& features, const Tensor& margin) const {
  const NoGrad no_grad;
  const Tensor quality = clamp(0.333 * (clipped(lengths_of(features)) - mean) / (deviation + 1e-3), -1, 1);
  const Tensor on_angle = -margin * quality.to(margin.dtype());
  return {.margin = on_angle, .cos_margin = margin - on_angle};
}

Tensor margins_by_class_size(std::span<const int64_t> counts, const ClassMarginOptions& options) {
  const auto [low, high, power] = options;
  require(0 <= low && low <= high && power > 0,
          "margins_by_class_size: needs 0 <= low <= high and a positive power, but got {}, {} and {}", low, high,
          power);
  int64_t fewest = std::numeric_limits<int64_t>::max();
  int64_t most = 0;
  for (const int64_t count : counts) {
    require(count >= 0, "margins_by_class_size: a class has {} samples", count);
    if (count > 0) fewest = std::min(fewest, count);
    most = std::max(most, count);
  }
  Tensor margins = full({std::ssize(counts)}, high, {.dtype = DType::float64});
  if (fewest >= most) return margins;

  const auto rarity = [&](int64_t count) { return std::pow(static_cast<double>(count), -options.power); };
  const double least = rarity(most);
  const double slope = (high - low) / (rarity(fewest) - least);
  std::ranges::transform(counts, margins.data<double>(), [&](int64_t count) {
    return count > fewest ? options.low + slope * (rarity(count) - least) : options.high;
  });
  return margins;
}

}  // namespace tessera::nn
