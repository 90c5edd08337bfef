#pragma once

#include <cstdint>
#include <optional>

#include <tessera/core/dtype.h>

namespace tessera {

enum class HeadKind {
  fc,      ///< Logits x . w + b.
  arcface  ///< Logits scale * cos(angle between x and w), with a margin on the label's.
};

struct HeadOptions {
  HeadKind kind = HeadKind::arcface;
  /// For `arcface` the label's logit is scale * (cos(angle + margin) - cos_margin). CosFace is `margin` 0.
  double margin = 0.5;
  double cos_margin = 0;
  double scale = 64;
  /// Past angle + margin = pi the cosine turns back up. If set, it is cos(angle) - margin * sin(margin) there.
  bool monotonic = true;
  double label_smoothing = 0;
  /// The most bytes that scores and gradient tiles may take. With 0, scores are kept for the update if they fit in
  /// half of the free memory, and else computed again, with the same bits.
  int64_t workspace = 0;
  /// Allows the kernels for Hopper GPUs. Without them the products are cuBLASLt's, as on other cards.
  bool hopper_kernels = true;
  /// If positive, angle + margin is kept this far inside [0, pi], as AdaFace does, and `monotonic` has no effect.
  double angle_clearance = 0;
  /// For a bfloat16 weight that is too large to widen: the type of the products, bfloat16 or float32. The rows are then
  /// read as they are stored, and their gradient stays factored.
  std::optional<DType> precision;
};

}  // namespace tessera
