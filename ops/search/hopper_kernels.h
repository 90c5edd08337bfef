#pragma once

#include <tessera/ops/hopper/hopper.h>

namespace tessera::kernel {

/// Writes the highest score, or a NaN, of each group of 16 rows to `maxima` [queries, groups], which covers whole
/// tiles.
void take_group_maxima(Device device, const Scoring& scoring, float* maxima, int64_t groups);

}  // namespace tessera::kernel
