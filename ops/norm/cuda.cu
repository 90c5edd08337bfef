#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/norm/batch_norm_kernels.h>
#include <tessera/ops/norm/normalize_kernels.h>

namespace tessera::kernel {

template <class T, bool Activated>
using Passes = ColumnKernels<ApplyTable<T, Activated>, SumGradients<T, Activated>, InputGradient<T, Activated>>;
template <class T>
using Norms = Joined<ColumnKernels<SumMoments<T>>, Passes<T, false>, Passes<T, true>,
                     RowKernels<MakeTable<T>, FinishGradients<Wide<T>>, Normalize<T>, NormalizeGradient<T>>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<Norms>);

}  // namespace tessera::kernel
