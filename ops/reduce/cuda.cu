#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/reduce/kernels.h>

namespace tessera::kernel {

template <class T>
using Reductions = RowKernels<Reduce<T, Add>, Reduce<T, Larger>, Reduce<T, Smaller>, FirstLargest<T>>;

TESSERA_COMPILE_KERNELS(ForEveryType<Reductions>);

}  // namespace tessera::kernel
