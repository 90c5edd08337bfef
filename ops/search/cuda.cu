#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/search/kernels.h>

namespace tessera::kernel {

template <class T>
using Offers = RowKernels<OfferScores<T>>;

TESSERA_COMPILE_KERNELS(ForEveryType<Offers>, RowKernels<SortLists<float>, SortLists<double>>);

}  // namespace tessera::kernel
