// Margins that differ between the samples of a batch.
#pragma once

#include <span>

#include <tessera/ops/margin/head.h>

namespace tessera::nn {

/// AdaFace (Kim, Jain and Liu, 2022) takes the length of a feature for the quality of its image. A long one gets its
/// margin on the cosine, which stresses hard samples, and a short one on the angle, which forgives them.
struct FeatureLengths {
  Tensor mean = full({}, 20);  ///< A running estimate, like the next.
  Tensor deviation = full({}, 100);

  /// Moves the estimates toward those of `features` [B, ...], but for the samples whose label is ignored. A batch
  /// that is not finite moves nothing.
  void observe(const Tensor& features, const Tensor& labels) const;
  /// The margins of those features, around `margin`, which is one value or one per sample.
  SampleMargins margins(const Tensor& features, const Tensor& margin) const;
};

/// What `HeadOptions::angle_clearance` is for AdaFace.
inline constexpr double adaface_clearance = 1e-3;

struct ClassMarginOptions {
  double low = 0.05;  ///< The margin of the largest class.
  double high = 0.5;  ///< That of the smallest.
  double power = 0.25;
};

/// Margins by class size (Ha et al., 2020): count^-power, mapped linearly from its range onto [low, high]. Classes
/// without samples get `high`, and so do all if their counts are equal. The result is float64, on the CPU.
Tensor margins_by_class_size(std::span<const int64_t> counts, const ClassMarginOptions& options = {});

}  // namespace tessera::nn
