#pragma once

#include <tessera/core/kernel/geometry.h>
#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>
#include <tessera/core/philox.h>

namespace tessera::kernel {

/// A dropout mask over a matrix with a row for each token. One Philox block gives 16 bits to each of the eight columns
/// of a pack.
struct Mask {
  static constexpr uint32_t levels = 1 << 16;
  const RandomKey* draw = nullptr;  ///< Null keeps everything.
  uint32_t number = 0;
  uint32_t dropped_levels = 0;
  int64_t first_row = 0;  ///< In the batch of all ranks.
  int64_t blocks_per_row = 0;

  /// Bit i says whether `column + i` is kept, as far as the end of its pack.
  TESSERA_HOST_DEVICE uint32_t kept(int64_t row, int64_t column) const {
    if (draw == nullptr) return ~0U;
    const RandomKey key{draw->seed, draw->purpose + number, draw->step};
    const RandomBlock block = philox(key, (first_row + row) * blocks_per_row + column / pack_width);
    uint32_t bits = 0;
    for (int i = 0; i < pack_width; ++i) {
      bits |= uint32_t{(block.words[i / 2] >> (i % 2 * 16)) % levels >= dropped_levels} << i;
    }
    return bits >> (column % pack_width);
  }

  /// The factor on what is kept, which preserves the mean.
  template <class A>
  TESSERA_HOST_DEVICE A scale() const {
    return dropped_levels < levels ? A(levels) / A(levels - dropped_levels) : 0;
  }
};

template <class A>
TESSERA_HOST_DEVICE A if_kept(uint32_t kept, int lane, A value) {
  return choose((kept >> lane & 1) != 0, value, A(0));
}

}  // namespace tessera::kernel
