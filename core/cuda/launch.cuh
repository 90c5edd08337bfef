// The GPU side of kernel/launch.h.
#pragma once

#include <algorithm>

#include <tessera/core/cuda/check.cuh>
#include <tessera/core/kernel/cuda.h>
#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>

namespace tessera::kernel::on_cuda {

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t thread_count() { return int64_t{gridDim.x} * blockDim.x; }

/// Blocks for `threads` threads. Kernels loop over what a capped grid leaves.
inline unsigned blocks_for(int64_t threads) {
  return static_cast<unsigned>(std::min<int64_t>(divide_up(threads, block_threads), 1 << 20));
}

template <class... Parameters, class... Arguments>
void launch(Device device, void (*function)(Parameters...), dim3 grid, dim3 block, const Arguments&... arguments) {
  function<<<grid, block, 0, cuda::stream_on(device)>>>(arguments...);
  cuda::check(cudaGetLastError(), "launching a kernel");
}

/// The first statement of a kernel that `launch_early` starts: it waits for the kernel before it, and lets the next one
/// be launched.
__device__ inline void await_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Has the launch overlap with the kernel before it, where the code that the device runs can wait for that one.
template <class... Parameters, class... Arguments>
void launch_early_with(size_t shared_bytes, Device device, void (*function)(Parameters...), dim3 grid, dim3 block,
                       const Arguments&... arguments) {
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{grid, block, shared_bytes, cuda::stream_on(device), &early};
  config.numAttrs = cuda::can_start_early(device, reinterpret_cast<const void*>(function)) ? 1 : 0;
  cuda::check(cudaLaunchKernelEx(&config, function, arguments...), "launching a kernel");
}

template <class... Parameters, class... Arguments>
void launch_early(Device device, void (*function)(Parameters...), dim3 grid, dim3 block,
                  const Arguments&... arguments) {
  launch_early_with(0, device, function, grid, block, arguments...);
}

/// Asks the L2 cache for the line that holds `from`.
__device__ inline void prefetch_line(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

/// Combines a value across a warp. Every lane gets the result, provided that `combine` commutes.
template <class T>
__device__ T warp_reduce(T value, const auto& combine) {
  constexpr int words = (sizeof(T) + 3) / 4;
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    unsigned bits[words] = {};
    memcpy(bits, &value, sizeof(T));
#pragma unroll
    for (unsigned& word : bits) word = __shfl_xor_sync(~0U, word, distance);
    T other;
    memcpy(&other, bits, sizeof(T));
    value = combine(value, other);
  }
  return value;
}

template <int N>
struct Run {
  Offsets<N> at;

  __device__ void each(const auto& visit) const { visit(at); }

  template <class T>
  __device__ void map(T* result, const auto& value) const {
    result[at[0]] = value(at);
  }
};

/// Up to `Width` elements along the innermost axis, which are adjacent in the result. All are read before any is
/// written, so that the loads overlap.
template <int N, int Width>
struct PackedRun {
  Offsets<N> first;
  const Offsets<N>& step;
  int length;

  template <class T>
  __device__ void map(T* result, const auto& value) const {
    Pack<T, Width> values;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      Offsets<N> at = first;
      for (int operand = 0; operand < N; ++operand) at.of[operand] += min(i, length - 1) * step[operand];
      values[i] = value(at);
    }
    T* const to = result + first[0];
    if (length == Width && reinterpret_cast<uintptr_t>(to) % alignof(Pack<T, Width>) == 0) return save(to, values);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (i < length) to[i] = values[i];
    }
  }
};

/// A walk from run to run.
template <int N>
struct PackedWalk {
  Walk<N> runs;
  Offsets<N> step;
  int last_length;  ///< Of each row's last run.
};

/// A thread, a warp or a whole block that shares a row.
struct Team {
  int lane;
  int size;

  __device__ bool leads() const { return lane == 0; }

  /// Makes what the members wrote visible to each other.
  __device__ void sync() const {
    if (size > 32) {
      __syncthreads();
    } else if (size > 1) {
      __syncwarp();
    }
  }

  /// A member gets the same indices in every loop of one length.
  __device__ void each(int64_t count, const auto& visit) const {
    for (int64_t i = lane; i < count; i += size) visit(i);
  }

  template <class T>
  __device__ T reduce(int64_t count, T identity, const auto& combine, const auto& term) const {
    T total = identity;
#pragma unroll 4
    for (int64_t i = lane; i < count; i += size) total = combine(total, static_cast<T>(term(i)));
    if (size > 1) total = warp_reduce(total, combine);
    if (size > 32) {
      __shared__ T of_warp[block_threads / 32];
      if (lane % 32 == 0) of_warp[lane / 32] = total;
      __syncthreads();
      total = identity;
      for (const T& value : of_warp) total = combine(total, value);
      __syncthreads();
    }
    return total;
  }

  template <class T>
  __device__ T sum(int64_t count, const auto& term) const {
    return reduce(count, T{0}, Add{}, term);
  }
};

/// A block is `lanes` packs wide, and its threads take turns down the rows of one part.
template <int Width>
struct Sweep {
  static constexpr int width = Width;
  int64_t column;  ///< A thread beyond the matrix is given column 0 and no rows.
  int64_t columns;
  int64_t begin;
  int64_t end;
  /// Between a thread's rows. If it is negative, they run from `begin` down to 0, and `end` is the matrix's end.
  int step = blockDim.y;

  __device__ int64_t first_row() const { return step > 0 ? begin + threadIdx.y : begin - threadIdx.y; }
  __device__ bool has(int64_t row) const { return static_cast<uint64_t>(row) < static_cast<uint64_t>(end); }

  /// Asks the L2 cache for this thread's values so many `steps` after `row`, in those matrices that are not null.
  __device__ void prefetch(int64_t row, int steps, const auto*... matrices) const {
    row += steps * step;
    if (has(row)) ((matrices != nullptr ? prefetch_line(matrices + row * columns + column) : void()), ...);
  }

  /// Fetches `Depth` rows before it uses any, to keep that many loads in flight.
  template <int Depth>
  __device__ void rows(const auto& fetch, const auto& use) const {
    int64_t row = first_row();
    for (; has(row + (Depth - 1) * step); row += Depth * step) {
      decltype(fetch(row)) fetched[Depth];
#pragma unroll
      for (int i = 0; i < Depth; ++i) fetched[i] = fetch(row + i * step);
#pragma unroll
      for (int i = 0; i < Depth; ++i) use(row + i * step, fetched[i]);
    }
    for (; has(row); row += step) use(row, fetch(row));
  }

  template <class T>
  __device__ void reduce(const Pack<T, Width>& values, const auto& combine, T* partials) const {
    __shared__ Pack<T, Width> staged[block_threads];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    staged[thread] = values;
    __syncthreads();
    const int tile = blockDim.x * Width;
    const int64_t own_column = int64_t{blockIdx.x} * tile + thread;
    if (thread < tile && own_column < columns) {
      const T* flat = staged[0].lanes;
      T total = flat[thread];
      for (int y = 1; y < blockDim.y; ++y) total = combine(total, flat[y * tile + thread]);
      partials[own_column * gridDim.y + blockIdx.y] = total;
    }
    __syncthreads();
  }
};

template <class Kernel>
__global__ void index_kernel(int64_t count, const __grid_constant__ Kernel kernel) {
  await_earlier_kernel();
  for (int64_t index = thread_index(); index < count; index += thread_count()) kernel(index);
}

template <class Kernel, int N>
__global__ void element_kernel(const __grid_constant__ Walk<N> walk, const __grid_constant__ Kernel kernel) {
  await_earlier_kernel();
#pragma unroll 1
  for (int64_t index = thread_index(); index < walk.count; index += thread_count()) kernel(Run<N>{walk.at(index)});
}

template <class Kernel, int N>
__global__ void packed_element_kernel(const __grid_constant__ PackedWalk<N> walk,
                                      const __grid_constant__ Kernel kernel) {
  constexpr int width = Kernel::run_width;
  await_earlier_kernel();
#pragma unroll 1
  for (int64_t index = thread_index(); index < walk.runs.count; index += thread_count()) {
    const bool is_short = walk.last_length < width && (index + 1) % walk.runs.sizes[0] == 0;
    kernel(PackedRun<N, width>{walk.runs.at(index), walk.step, is_short ? walk.last_length : width});
  }
}

template <class Kernel>
__global__ void __launch_bounds__(block_threads)
    row_kernel(int64_t rows, int team_size, const __grid_constant__ Kernel kernel) {
  await_earlier_kernel();
  const Team team{static_cast<int>(threadIdx.x) % team_size, team_size};
  const int teams = block_threads / team_size;
  const int64_t first = int64_t{blockIdx.x} * teams + threadIdx.x / team_size;
  for (int64_t row = first; row < rows; row += int64_t{gridDim.x} * teams) kernel(team, row);
}

template <class Kernel, int Width>
__global__ void __launch_bounds__(block_threads, 2) column_kernel(Columns cut, const __grid_constant__ Kernel kernel) {
  await_earlier_kernel();
  const int64_t column = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * Width;
  const bool inside = column < cut.columns;
  const int64_t begin = blockIdx.y * cut.part_rows;
  Sweep<Width> sweep{inside ? column : 0, cut.columns, begin, inside ? min(begin + cut.part_rows, cut.rows) : begin};
  if (cut.backwards) {
    sweep.begin = cut.rows - 1 - blockIdx.y * blockDim.y;
    sweep.end = inside ? cut.rows : 0;
    sweep.step *= -static_cast<int>(gridDim.y);
  }
  kernel(sweep);
}

template <class Kernel>
void for_each_index(Device device, int64_t count, const Kernel& kernel) {
  launch_early(device, index_kernel<Kernel>, blocks_for(count), block_threads, count, kernel);
}

template <class Kernel>
void for_each_element(Device device, const Walk<Kernel::operands>& walk, const Kernel& kernel) {
  if constexpr (requires { Kernel::run_width; }) {
    constexpr int width = Kernel::run_width;
    if (walk.strides[0][0] == 1 && walk.sizes[0] >= width) {
      PackedWalk<Kernel::operands> packed{walk, {}, static_cast<int>((walk.sizes[0] - 1) % width + 1)};
      packed.runs.sizes[0] = divide_up(walk.sizes[0], width);
      packed.runs.count = walk.count / walk.sizes[0] * packed.runs.sizes[0];
      for (int operand = 0; operand < Kernel::operands; ++operand) {
        packed.step.of[operand] = walk.strides[operand][0];
        packed.runs.strides[operand][0] *= width;
      }
      return launch_early(device, packed_element_kernel<Kernel, Kernel::operands>, blocks_for(packed.runs.count),
                          block_threads, packed, kernel);
    }
  }
  launch_early(device, element_kernel<Kernel, Kernel::operands>, blocks_for(walk.count), block_threads, walk, kernel);
}

template <class Kernel>
void for_each_row(Device device, Rows rows, const Kernel& kernel) {
  const int team_size = rows.adjacent || rows.width <= 4 ? 1 : rows.width <= 2048 ? 32 : block_threads;
  launch_early(device, row_kernel<Kernel>, blocks_for(rows.count * team_size), block_threads, rows.count, team_size,
               kernel);
}

template <class Kernel>
void for_each_column(Device device, const Columns& cut, const Kernel& kernel) {
  const dim3 grid(divide_up(cut.columns, cut.lanes * (cut.packed ? pack_width : 1)), cut.parts);
  const dim3 block(cut.lanes, cut.threads / cut.lanes);
  const auto function = cut.packed ? column_kernel<Kernel, pack_width> : column_kernel<Kernel, 1>;
  // A long pass was measured to lose more by an early start than its launch takes.
  const bool is_long = cut.rows * cut.columns > 1 << 20;
  is_long ? launch(device, function, grid, block, cut, kernel)
          : launch_early(device, function, grid, block, cut, kernel);
}

}  // namespace tessera::kernel::on_cuda

namespace tessera::kernel {

// Lists of kernels. A launcher whose address is taken is compiled into the object file, where host code finds it.
template <auto... Launchers>
struct Compiled {
  static void keep() { (keep_address(Launchers), ...); }
  static void keep_address(auto* launcher) { asm volatile("" : : "r"(launcher)); }
};

template <class... Lists>
struct Joined {
  static void keep() { (Lists::keep(), ...); }
};

template <class... Kernels>
using IndexKernels = Compiled<&on_cuda::for_each_index<Kernels>...>;
template <class... Kernels>
using ElementKernels = Compiled<&on_cuda::for_each_element<Kernels>...>;
template <class... Kernels>
using RowKernels = Compiled<&on_cuda::for_each_row<Kernels>...>;
template <class... Kernels>
using ColumnKernels = Compiled<&on_cuda::for_each_column<Kernels>...>;

template <template <class> class List>
using ForFloatingTypes = Joined<List<float>, List<double>, List<bfloat16>>;
template <template <class> class List>
using ForEveryType = Joined<ForFloatingTypes<List>, List<int32_t>, List<int64_t>, List<uint8_t>, List<bool>>;

#define TESSERA_COMPILE_KERNELS(...) template struct Joined<__VA_ARGS__>

}  // namespace tessera::kernel
