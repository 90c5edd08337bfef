#include <tessera/core/cuda/launch.cuh>
#include <tessera/train/data/batch_kernels.h>

namespace tessera::kernel {

TESSERA_COMPILE_KERNELS(IndexKernels<NormalizePixels<float>, NormalizePixels<double>, NormalizePixels<bfloat16>>);

}  // namespace tessera::kernel
