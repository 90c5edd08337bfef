// Only a build with CUDA has this.
#pragma once

#include <cstdint>

#include <tessera/core/device.h>

namespace tessera::kernel {

/// Places each row's scores among that row's levels, in one pass. None may be NaN.
struct ScoresAmongLevels {
  float* scores;  ///< [rows, width]
  int64_t rows;
  int64_t width;
  const int64_t* hidden;  ///< [rows, depth]: columns whose scores first become -infinity.
  const float* levels;    ///< [rows, depth], falling. Any that are -infinity are not levels.
  int depth;
  /// [rows, depth], and 0 at first: the scores that reach a level but not the one before it.
  int32_t* counts;
  /// [rows], and the lowest int64 at first: the best score's sort key, times 2^32, plus 2^32 - 1 less its first column.
  int64_t* best;
};

void count_among_levels(Device device, const ScoresAmongLevels& pass);

}  // namespace tessera::kernel
