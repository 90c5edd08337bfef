#include <tessera/core/cuda/launch.cuh>
#include <tessera/core/random_kernels.h>

namespace tessera::kernel {

TESSERA_COMPILE_KERNELS(IndexKernels<Draw<float>, Draw<double>, Draw<bfloat16>, Advance>);

}  // namespace tessera::kernel
