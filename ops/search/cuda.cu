#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/search/screen_kernels.h>

namespace tessera::kernel {

template <class T>
using Offers = Joined<RowKernels<OfferScores<T>, SelectBest<T>>, IndexKernels<GroupMaxima<T>>>;

TESSERA_COMPILE_KERNELS(ForEveryType<Offers>, RowKernels<SortLists<float>, SortLists<double>, RoundRows>,
                        IndexKernels<ValuesOfKeys>,
                        RowKernels<ScoreGroups<bfloat16, 8>, ScoreGroups<float, 4>, ScoreGroups<float, 1>>);

}  // namespace tessera::kernel
