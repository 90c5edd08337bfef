#include <tessera/core/cuda/launch.cuh>
#include <tessera/distributed/watchdog_kernels.h>

namespace tessera::kernel {

TESSERA_COMPILE_KERNELS(IndexKernels<MarkLane>);

}  // namespace tessera::kernel
