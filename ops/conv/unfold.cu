#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/conv/unfold_kernels.h>

namespace tessera::kernel {

TESSERA_COMPILE_KERNELS(IndexKernels<Unfold>);

}  // namespace tessera::kernel
