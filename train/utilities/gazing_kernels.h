#pragma once

#include <tessera/core/kernel/fault.h>

namespace tessera::kernel {

/// One index per row.
struct ListOnes {
  int64_t* positions;
  const bool* mask;
  int64_t count;
  RangeCheck has_room;  ///< Its limit is the width of `positions`.

  TESSERA_HOST_DEVICE void operator()(int64_t row) const {
    int64_t* const listed = positions + row * has_room.limit;
    int64_t slot = 0;
    for (int64_t position = 0; position < count; ++position) {
      if (mask[row * count + position] && has_room(slot)) listed[slot++] = position;
    }
    for (; slot < has_room.limit; ++slot) listed[slot] = -1;
  }
};

/// One index per row, of a mask that starts as zeros.
struct MarkPositions {
  bool* mask;
  const int64_t* positions;
  int64_t width;
  RangeCheck in_range;  ///< Its limit is the width of `mask`.

  TESSERA_HOST_DEVICE void operator()(int64_t row) const {
    for (int64_t slot = 0; slot < width; ++slot) {
      const int64_t position = positions[row * width + slot];
      if (position != -1 && in_range(position)) mask[row * in_range.limit + position] = true;
    }
  }
};

}  // namespace tessera::kernel
