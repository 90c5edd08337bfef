#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/loss/kernels.h>

namespace tessera::kernel {

template <class T>
using Losses = RowKernels<Softmax<T>, SoftmaxGradient<T>, CrossEntropy<T>, CrossEntropyGradient<T>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<Losses>);

}  // namespace tessera::kernel
