#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/optim/kernels.h>

namespace tessera::kernel {

template <class A>
using Updates = Joined<RowKernels<SumGradientSquares<A>, UpdatePieces<A>>, IndexKernels<CountSteps<A>>>;

TESSERA_COMPILE_KERNELS(Updates<float>, Updates<double>, IndexKernels<BeginStep>);

}  // namespace tessera::kernel
