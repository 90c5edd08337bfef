// Only a build with CUDA has these functions.
#pragma once

#include <cstdint>

#include <tessera/core/device.h>

namespace tessera::kernel {

/// Whether `device` runs the kernels of the *.sm90.cu files.
bool is_hopper(Device device);

/// Into how many parts to cut each of `jobs`, which have `tiles` each, for the card to finish soonest. A block takes
/// one part, and a multiprocessor runs `blocks_at_once`.
int64_t quickest_parts(Device device, int64_t jobs, int64_t tiles, int blocks_at_once = 1);

}  // namespace tessera::kernel
