#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/elementwise/kernels.h>

namespace tessera::kernel {

template <class T>
using OfOneOperand = ElementKernels<ApplyUnary<T>, UnaryGradient<T>>;
template <class T>
using OfTwoOperands = ElementKernels<ApplyBinary<T>, Compare<T>, Select<T>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<OfOneOperand>, ForEveryType<OfTwoOperands>);

}  // namespace tessera::kernel
