// The GPU launchers, as host code sees them. They are defined in core/cuda/launch.cuh.
#pragma once

#include <tessera/core/kernel/geometry.h>
#include <tessera/core/kernel/walk.h>

namespace tessera::kernel::on_cuda {

template <class Kernel>
void for_each_index(Device device, int64_t count, const Kernel& kernel);

template <class Kernel>
void for_each_element(Device device, const Walk<Kernel::operands>& walk, const Kernel& kernel);

template <class Kernel>
void for_each_row(Device device, Rows rows, const Kernel& kernel);

template <class Kernel>
void for_each_column(Device device, const Columns& cut, const Kernel& kernel);

}  // namespace tessera::kernel::on_cuda
