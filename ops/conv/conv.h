#pragma once

#include <array>

#include <tessera/core/tensor.h>

namespace tessera {

/// Each pair holds a value for the height and one for the width.
struct ConvOptions {
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> padding{0, 0};
  std::array<int64_t, 2> dilation{1, 1};
  /// The channels and the filters form this many groups, and a filter sees only its own. One per channel is depthwise.
  int64_t groups = 1;
};

/// Cross-correlates images [N, C, H, W] with filters [O, C / groups, KH, KW], as PyTorch's conv2d does. The result
/// is channels-last, and operands that already are so are not copied.
Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});

}  // namespace tessera
