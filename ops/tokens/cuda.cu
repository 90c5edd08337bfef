#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/tokens/column_sums_kernels.h>
#include <tessera/ops/tokens/embedding_kernels.h>
#include <tessera/ops/tokens/layer_norm_kernels.h>
#include <tessera/ops/tokens/split_kernels.h>

namespace tessera::kernel {

template <class T, bool Gated>
using Norms = Joined<RowKernels<LayerNorm<T, Gated, 1>, LayerNorm<T, Gated, pack_width>, NormRowMeans<T, Gated, 1>,
                                NormRowMeans<T, Gated, pack_width>>,
                     ColumnKernels<NormGradients<T, Gated>>>;
template <class T>
using OverTokens =
    Joined<Norms<T, false>, Norms<T, true>, ColumnKernels<SplitProjections<T>, JoinGradients<T>>,
           RowKernels<Embed<T>, FinishColumnSums<Wide<T>>>, IndexKernels<SumChunks<T>, SumTokens<Wide<T>>>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<OverTokens>, IndexKernels<MergeUses>);

}  // namespace tessera::kernel
