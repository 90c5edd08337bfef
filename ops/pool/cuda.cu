#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/pool/kernels.h>

namespace tessera::kernel {

template <class T>
using Pools =
    ColumnKernels<Pool<T, true, uint8_t>, Pool<T, true, int32_t>, Pool<T, false, uint8_t>,
                  PoolGradient<T, true, uint8_t>, PoolGradient<T, true, int32_t>, PoolGradient<T, false, uint8_t>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<Pools>);

}  // namespace tessera::kernel
