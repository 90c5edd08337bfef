#pragma once

#include <algorithm>
#include <array>

#include <tessera/core/kernel/divisor.h>
#include <tessera/core/kernel/geometry.h>
#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

/// im2col of channels-last images, with each row padded with zeros to whole packs. An index is a pack, of fewer than
/// 2^32.
struct Unfold {
  const bfloat16* x;
  bfloat16* rows;
  int channels;
  Divisor packs;  ///< Of a row.
  Divisor run;    ///< The values of a line of the window, which are adjacent in memory.
  Divisor output_height;
  Divisor output_width;
  int window_height;
  std::array<int, 2> input, stride, padding;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const auto [pixel, pack] = packs.divide(static_cast<uint32_t>(index));
    const auto [line, column] = output_width.divide(pixel);
    const auto [image, row] = output_height.divide(line);
    const auto [down, across] = run.divide(pack * pack_width);
    const int top = static_cast<int>(row) * stride[0] - padding[0];
    const int left = (static_cast<int>(column) * stride[1] - padding[1]) * channels;
    const int right = left + static_cast<int>(run.value());
    const int line_length = input[1] * channels;
    const unsigned bottom = std::clamp(top + window_height, 0, input[0]);
    const bfloat16* const own = x + int64_t{image} * input[0] * line_length;
    int y = top + static_cast<int>(down);
    int at = left + static_cast<int>(across);
    Pack<bfloat16, pack_width> values;
    for (int i = 0; i < pack_width; ++i) {
      const bool inside = unsigned(y) < bottom && unsigned(at) < unsigned(line_length);
      values[i] = inside ? own[y * line_length + at] : bfloat16{};
      if (++at == right) at = left, ++y;
    }
    save(rows + index * pack_width, values);
  }
};

}  // namespace tessera::kernel
