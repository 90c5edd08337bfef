#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/reduce/kernels.h>

namespace tessera::kernel {

template <class T>
using Reductions = RowKernels<Reduce<T, Add>, Reduce<T, Larger>, Reduce<T, Smaller>, FirstLargest<T>>;

template <class T>
using RowSums = ColumnKernels<SumRows<T>>;

TESSERA_COMPILE_KERNELS(ForEveryType<Reductions>, ForFloatingTypes<RowSums>);

}  // namespace tessera::kernel
