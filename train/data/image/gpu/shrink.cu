#include <tessera/core/cuda/launch.cuh>
#include <tessera/train/data/image/gpu/shrink_kernels.h>

namespace tessera::kernel {

TESSERA_COMPILE_KERNELS(IndexKernels<ShrinkImages>);

}  // namespace tessera::kernel
