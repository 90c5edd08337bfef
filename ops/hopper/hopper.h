#pragma once

#include <tessera/core/device.h>

namespace tessera::kernel {

/// Whether `device` runs the kernels of the *.sm90.cu files. Only a build with CUDA has this function.
bool is_hopper(Device device);

}  // namespace tessera::kernel
