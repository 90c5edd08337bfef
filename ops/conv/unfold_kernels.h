#pragma once

#include <array>

#include <tessera/core/kernel/geometry.h>
#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

/// im2col of channels-last images, with each row padded with zeros to whole packs. An index is a pack, of fewer than
/// 2^32.
struct Unfold {
  const bfloat16* x;
  bfloat16* rows;
  int channels;
  int packs;  ///< Of a row.
  std::array<int, 2> input, window, output, stride, padding;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const unsigned pixel = static_cast<unsigned>(index) / packs;
    const unsigned line = pixel / output[1];
    const unsigned image = line / output[0];
    const int top = static_cast<int>(line - image * output[0]) * stride[0] - padding[0];
    const int left = (static_cast<int>(pixel - line * output[1]) * stride[1] - padding[1]) * channels;
    const int run = window[1] * channels;  // a line of the window is adjacent in memory
    const int line_length = input[1] * channels;
    const bfloat16* const own = x + int64_t{image} * input[0] * line_length;
    const int first = static_cast<int>(static_cast<unsigned>(index) - pixel * packs) * pack_width;
    int down = first / run;
    int across = first - down * run;
    Pack<bfloat16, pack_width> values;
    for (int i = 0; i < pack_width; ++i) {
      const bool inside = down < window[0] && unsigned(top + down) < unsigned(input[0]) &&
                          unsigned(left + across) < unsigned(line_length);
      values[i] = inside ? own[(top + down) * line_length + left + across] : bfloat16{};
      if (++across == run) across = 0, ++down;
    }
    save(rows + index * pack_width, values);
  }
};

}  // namespace tessera::kernel
