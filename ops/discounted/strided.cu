#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/discounted/strided_kernels.h>

namespace tessera::kernel {

template <class T>
using StridedScans = IndexKernels<StridedScan<T, true>, StridedScan<T, false>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<StridedScans>);

}  // namespace tessera::kernel
