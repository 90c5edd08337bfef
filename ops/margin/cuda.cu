#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/margin/kernels.h>

namespace tessera::kernel {

template <class T>
using OverScores = ColumnKernels<Exponentiate<T>>;
template <class A>
using OverSamples = Joined<RowKernels<ScoreLabels<A>, FoldChunk<A>, SampleGradients<A>, AddLabelTerms<A>>,
                           IndexKernels<FinishSamples<A>, ShiftToNormaliser<A>>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<OverScores>, OverSamples<float>, OverSamples<double>);

}  // namespace tessera::kernel
