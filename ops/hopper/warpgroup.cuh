// How the warpgroups of a block, which have different jobs, get along.
#pragma once

#include <tessera/ops/hopper/launch.cuh>

namespace tessera::kernel::hopper {

/// The block's numbered barriers. Number 0 is `__syncthreads`.
__device__ inline void meet(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
__device__ inline void pass(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/// Moves registers between the warpgroups of a block.
template <int Count>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// This thread's warpgroup, as a value that the compiler knows to be the same in a warp.
__device__ inline int warpgroup() { return __shfl_sync(~0U, threadIdx.x / group_threads, 0); }

}  // namespace tessera::kernel::hopper
