#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/transformer/activation_kernels.h>
#include <tessera/ops/transformer/attention_kernels.h>
#include <tessera/ops/transformer/positions_kernels.h>
#include <tessera/ops/transformer/residual_kernels.h>

namespace tessera::kernel {

template <class T>
using OfBlocks = Joined<RowKernels<AddAndNorm<T>, ResidualRowMeans<T>, AttentionWeights<T>, AttentionScoreGradient<T>>,
                        ColumnKernels<Activate<T>, ActivateGradient<T>, ResidualGradients<T>>>;

TESSERA_COMPILE_KERNELS(
    ForFloatingTypes<OfBlocks>,
    IndexKernels<SampleFactors<float>, SampleFactors<double>, CubicWeights<float>, CubicWeights<double>>);

}  // namespace tessera::kernel
