#include <tessera/core/cuda/launch.cuh>
#include <tessera/distributed/shards_kernels.h>

namespace tessera::kernel {

TESSERA_COMPILE_KERNELS(IndexKernels<ShardIndex>);

}  // namespace tessera::kernel
