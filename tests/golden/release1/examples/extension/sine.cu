#include <tessera/core/cuda/launch.cuh>

#include "sine.h"

namespace tessera::kernel {

template <class T>
using Sines = IndexKernels<Sine<T>, SineGradient<T>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<Sines>);

}  // namespace tessera::kernel
