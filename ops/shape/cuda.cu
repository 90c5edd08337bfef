#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/shape/kernels.h>

namespace tessera::kernel {

template <class T>
using Gathers = ElementKernels<Gather<T>>;
template <class T>
using Scatters = ElementKernels<ScatterAdd<T>>;

TESSERA_COMPILE_KERNELS(ForEveryType<Gathers>, ForFloatingTypes<Scatters>);

}  // namespace tessera::kernel
