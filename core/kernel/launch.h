// Kernels written once, for the CPU and the GPU. A kernel is a plain struct of pointers and sizes with a call
// operator, in one of four forms:
//
//   for_each_index    kernel(index)
//   for_each_element  kernel(run)           run.each(f) calls f(offsets) on elements of strided tensors
//   for_each_row      kernel(team, row)     a team shares a row: each, sum, reduce, leads, sync
//   for_each_column   kernel(sweep)         a sweep takes a pack of columns through some rows: rows, prefetch, reduce
//
// An element kernel that only calls run.map(result, f), which stores f(offsets) in the first tensor, may declare a
// `run_width`. A GPU thread then takes so many elements at once, which is several times as fast.
//
// The CPU code is compiled where the kernel is launched. For the GPU, a .cu file lists the kernel in
// TESSERA_COMPILE_KERNELS. Every reduction has a fixed order.
#pragma once

#include <tessera/core/kernel/cpu.h>
#include <tessera/core/kernel/cuda.h>
#include <tessera/core/kernel/fault.h>

namespace tessera::kernel {

constexpr bool with_cuda = TESSERA_WITH_CUDA;

template <class Kernel>
void for_each_index(Device device, int64_t count, const Kernel& kernel) {
  if (count == 0) return;
  if (!device.is_cuda()) return on_cpu::for_each_index(count, kernel);
  if constexpr (with_cuda) on_cuda::for_each_index(device, count, kernel);
}

template <class Kernel>
void for_each_element(Device device, const Walk<Kernel::operands>& walk, const Kernel& kernel) {
  if (walk.count == 0) return;
  if (!device.is_cuda()) return on_cpu::for_each_element(walk, kernel);
  if constexpr (with_cuda) on_cuda::for_each_element(device, walk, kernel);
}

template <class Kernel>
void for_each_row(Device device, Rows rows, const Kernel& kernel) {
  if (rows.count == 0) return;
  if (!device.is_cuda()) return on_cpu::for_each_row(rows, kernel);
  if constexpr (with_cuda) on_cuda::for_each_row(device, rows, kernel);
}

template <class Kernel>
void for_each_column(Device device, const Columns& cut, const Kernel& kernel) {
  if (cut.columns == 0) return;
  if (!device.is_cuda()) return on_cpu::for_each_column(cut, kernel);
  if constexpr (with_cuda) on_cuda::for_each_column(device, cut, kernel);
}

}  // namespace tessera::kernel
