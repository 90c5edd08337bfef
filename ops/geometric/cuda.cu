#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/geometric/activation_kernels.h>
#include <tessera/ops/geometric/gemm_kernels.h>
#include <tessera/ops/geometric/terms_kernels.h>

namespace tessera::kernel {

template <class T>
using GeometricKernels = Joined<
    IndexKernels<LogSigmoid<T>, LogSigmoidGradient<T>, BandWeights<T>, BandGradients<T>, BandSums<T>>,
    RowKernels<WindowSum<T>, GeometricActivation<T>, GeometricActivationGradient<T>, StartCarries<T>, BandProducts<T>,
               FinishResults<T>, OnProducts<T, GeometricActivation>, OnProducts<T, GeometricActivationGradient>>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<GeometricKernels>);

}  // namespace tessera::kernel
