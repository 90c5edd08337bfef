#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/pool/kernels.h>

namespace tessera::kernel {

template <class T>
using Pools = ColumnKernels<Pool<T, true>, Pool<T, false>, PoolGradient<T, true>, PoolGradient<T, false>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<Pools>);

}  // namespace tessera::kernel
