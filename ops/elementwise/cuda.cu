#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/elementwise/kernels.h>

namespace tessera::kernel {

template <class T>
using OfOneOperand = Joined<ElementKernels<ApplyUnary<T>, UnaryGradient<T>, Clamp<T>>, IndexKernels<Drop<T>>>;
template <class T>
using OfTwoOperands = ElementKernels<ApplyBinary<T>, Compare<T>, Select<T>>;

TESSERA_COMPILE_KERNELS(ForFloatingTypes<OfOneOperand>, ForEveryType<OfTwoOperands>);

}  // namespace tessera::kernel
