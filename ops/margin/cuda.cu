#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/margin/gradient_kernels.h>
#include <tessera/ops/margin/sampling_kernels.h>
#include <tessera/ops/margin/score_kernels.h>

namespace tessera::kernel {

template <class T>
using OfEachType = Joined<ColumnKernels<Exponentiate<T, true>, Exponentiate<T, false>>, IndexKernels<HideLabels<T>>,
                          RowKernels<KeepClosestCentres<T>, ScoreLabels<T>, SampleGradients<T>>>;
template <class A>
using OverSamples = Joined<RowKernels<FoldChunk<A>, TotalLogits<A>, AddLabelTerms<A>, AddToRows<A>, JoinSlots<A>>,
                           IndexKernels<FinishSamples<A>, ShiftToNormaliser<A>>>;

using OfSampling =
    Joined<IndexKernels<DrawBlocks>, RowKernels<PlaceLabels, GatherRows<WideWord>, GatherRows<uint16_t>>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<OfEachType>, OfSampling, RowKernels<ChainTerms>, IndexKernels<CheckShifts>,
                        OverSamples<float>, OverSamples<double>);

}  // namespace tessera::kernel
