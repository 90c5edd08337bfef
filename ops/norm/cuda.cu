#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/norm/gradient_kernels.h>
#include <tessera/ops/norm/normalize_kernels.h>

namespace tessera::kernel {

template <class T, Ride Along>
using Applying = ColumnKernels<ApplyTable<T, Along>, InputGradient<T, Along>>;
template <class T>
using Norms =
    Joined<ColumnKernels<SumMoments<T>, SumGradients<T, false>, SumGradients<T, true>>, Applying<T, Ride::nothing>,
           Applying<T, Ride::activation>, Applying<T, Ride::sums>, Applying<T, Ride::both>,
           RowKernels<MakeTable<T>, FinishGradients<Wide<T>>, Normalize<T>, NormalizeGradient<T>>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<Norms>);

}  // namespace tessera::kernel
