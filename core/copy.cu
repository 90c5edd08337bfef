#include <tessera/core/copy_kernels.h>
#include <tessera/core/cuda/launch.cuh>

namespace tessera::kernel {

template <class From>
using CopiesFrom = ElementKernels<Copy<float, From>, Copy<double, From>, Copy<bfloat16, From>, Copy<int32_t, From>,
                                  Copy<int64_t, From>, Copy<uint8_t, From>, Copy<bool, From>, Fill<From>>;

TESSERA_COMPILE_KERNELS(ForEveryType<CopiesFrom>, IndexKernels<Count>);

}  // namespace tessera::kernel
