#include <tessera/core/cuda/launch.cuh>
#include <tessera/train/utilities/gazing_kernels.h>

namespace tessera::kernel {

TESSERA_COMPILE_KERNELS(IndexKernels<ListOnes, MarkPositions>);

}  // namespace tessera::kernel
