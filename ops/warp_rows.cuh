// Products of a warp's 16 rows, which stay in its registers, with tiles of rows that its block streams through shared
// memory. That is the shape of attention's work. It needs no more than Ampere's `mma` and `cp.async`.
#pragma once

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel::tiles {

constexpr int warp_rows = 16;

/// A matrix whose rows start at multiples of 16 bytes and have a multiple of 8 values. What lies outside reads as 0.
template <class T>
struct RowsIn {
  T* first;
  int64_t stride;
  int rows;
  int columns;

  __device__ bool has(int row, int column) const { return unsigned(row) < unsigned(rows) && column < columns; }
  __device__ T* at(int row, int column) const { return first + row * stride + column; }
};

/// Starts to copy 16 bytes to shared memory, or zeros if they are not `present`. Then `from` is not read.
__device__ inline void copy_later(uint32_t shared, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(from), "r"(present ? 16 : 0));
}

__device__ inline void finish_own_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ inline void close_copy_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Until this thread's batches have landed, but for the `Latest` few.
template <int Latest>
__device__ void finish_copy_batches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Latest) : "memory");
}

/// Until the copies of all the block's threads have landed.
__device__ inline void await_copies() {
  finish_own_copies();
  __syncthreads();
}

/// Where, among 16 × 16 values, the 8 lie that this lane names for `load_blocks`.
struct Line {
  int row;
  int column;
};

template <bool Transposed>
__device__ Line line_of() {
  const int lane = threadIdx.x % 32;
  return Transposed ? Line{lane % 16, lane / 16 * 8} : Line{lane % 8 + lane / 16 * 8, lane / 8 % 2 * 8};
}

/// Four 8 × 8 blocks from shared memory.
template <bool Transposed>
__device__ Pack<Pair, 4> load_blocks(uint32_t at) {
  Pack<Pair, 4> words;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(at));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(at));
  }
  return words;
}

template <int Rows, int Columns>
struct alignas(16) SharedRows {
  bfloat16 values[Rows][Columns + 8];  ///< Padded, so that 8 rows meet in no bank.

  /// By all `Threads` of the block.
  template <int Threads>
  __device__ void fetch(const RowsIn<const bfloat16>& matrix, int first_row) {
    constexpr int runs = Columns / 8;
    static_assert(Rows * runs % Threads == 0);
#pragma unroll
    for (int first = 0; first < Rows * runs; first += Threads) {
      const int row = Threads % runs == 0 ? first / runs + threadIdx.x / runs : (first + threadIdx.x) / runs;
      const int column = (Threads % runs == 0 ? threadIdx.x : first + threadIdx.x) % runs * 8;
      const bool present = matrix.has(first_row + row, column);
      copy_later(address(&values[row][column]), present ? matrix.at(first_row + row, column) : matrix.first, present);
    }
  }

  /// The 16 × 16 values from a corner, as the second operands of two products of 8 columns each. Without `Transposed`
  /// those columns are rows here.
  template <bool Transposed>
  __device__ Pack<Pair, 4> operands(int row, int column) const {
    const Line line = line_of<Transposed>();
    return load_blocks<Transposed>(address(&values[row + line.row][column + line.column]));
  }
};

/// A warp's rows in bfloat16. Of each block of 8 columns a thread has a pair in row `own_row()`, and one 8 rows below.
template <int Columns>
struct WarpRows {
  Pack<Pair, 4> steps[Columns / 16];

  __device__ Pair& pair(int block, int half) { return steps[block / 2][block % 2 * 2 + half]; }
  __device__ Pair pair(int block, int half) const { return steps[block / 2][block % 2 * 2 + half]; }

  __device__ static WarpRows load(const RowsIn<const bfloat16>& matrix, int first_row) {
    Pack<Pair, 4> runs[Columns / 32][2];
    each_run([&](int group, int half, int row, int column) {
      const bool present = matrix.has(first_row + row, column);
      runs[group][half] =
          present ? *reinterpret_cast<const Pack<Pair, 4>*>(matrix.at(first_row + row, column)) : Pack<Pair, 4>{};
    });
    WarpRows found;
    each_run([&](int group, int half, int, int) {
      const Pack<Pair, 4> pairs = as_run(runs[group][half]);
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) found.pair(4 * group + i, half) = pairs[i];
    });
    return found;
  }

  __device__ void save(const RowsIn<bfloat16>& matrix, int first_row) const {
    each_run([&](int group, int half, int row, int column) {
      const int block = 4 * group;
      const Pack<Pair, 4> run =
          as_run({{pair(block, half), pair(block + 1, half), pair(block + 2, half), pair(block + 3, half)}});
      if (matrix.has(first_row + row, column))
        kernel::save(reinterpret_cast<Pair*>(matrix.at(first_row + row, column)), run);
    });
  }

  /// Of this thread's row in `half`, with that of `other`.
  __device__ float dot(const WarpRows& other, int half) const {
    float sum = 0;
#pragma unroll
    for (int block = 0; block < Columns / 8; ++block) {
      const float2 left = values_of(pair(block, half));
      const float2 right = values_of(other.pair(block, half));
      sum = fmaf(left.y, right.y, fmaf(left.x, right.x, sum));
    }
    return over_row(sum, Add{});
  }

 private:
  __device__ static void each_run(const auto& visit) {
#pragma unroll
    for (int group = 0; group < Columns / 32; ++group) {
      visit(group, 0, own_row(), 32 * group + 4 * own_column());
      visit(group, 1, own_row() + 8, 32 * group + 4 * own_column());
    }
  }
};

/// A warp's rows of float32 sums, which lie as `WarpRows` do.
template <int Columns>
struct WarpSums {
  float2 values[Columns / 8][2] = {};

  /// Calls `visit(block, half, pair)`.
  __device__ void each(const auto& visit) {
#pragma unroll
    for (int block = 0; block < Columns / 8; ++block)
      visit(block, 0, values[block][0]), visit(block, 1, values[block][1]);
  }

  __device__ WarpRows<Columns> rounded(float upper_factor = 1, float lower_factor = 1) {
    WarpRows<Columns> rows;
    each([&](int block, int half, float2 pair) {
      const float factor = half == 0 ? upper_factor : lower_factor;
      rows.pair(block, half) = pair_of(factor * pair.x, factor * pair.y);
    });
    return rows;
  }

  /// Adds the dot products of `a` with the rows of `tile` from `first_row`.
  template <int Depth>
  __device__ void add_dots(const WarpRows<Depth>& a, const auto& tile, int first_row) {
    add(a, [&](int inner, int column) { return tile.template operands<false>(first_row + column, inner); });
  }

  /// Adds `weights` times the rows of `tile` from `first_row`.
  template <int Depth>
  __device__ void add_mixture(const WarpRows<Depth>& weights, const auto& tile, int first_row) {
    add(weights, [&](int inner, int column) { return tile.template operands<true>(first_row + inner, column); });
  }

 private:
  template <int Depth>
  __device__ void add(const WarpRows<Depth>& a, const auto& operands) {
#pragma unroll
    for (int step = 0; step < Depth / 16; ++step) {
#pragma unroll
      for (int block = 0; block < Columns / 8; block += 2) {
        const Pack<Pair, 4> b = operands(16 * step, 8 * block);
        multiply_blocks(values[block][0], values[block][1], a.steps[step], b[0], b[1]);
        multiply_blocks(values[block + 1][0], values[block + 1][1], a.steps[step], b[2], b[3]);
      }
    }
  }
};

template <class Layout>
__device__ Layout& block_memory() {
  extern __shared__ __align__(128) unsigned char block_bytes[];
  return *reinterpret_cast<Layout*>(block_bytes);
}

/// Launches a kernel whose `block_memory` has `bytes`. `Early` is as for `launch_early`.
template <bool Early = false, class... Parameters>
void launch_with_memory(Device device, void (*function)(Parameters...), dim3 blocks, int threads, int bytes,
                        const auto&... arguments) {
  const cudaStream_t stream = cuda::stream_on(device);
  cuda::check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
              "reserving shared memory");
  if (Early) return on_cuda::launch_early_with(bytes, device, function, blocks, threads, arguments...);
  function<<<blocks, threads, bytes, stream>>>(arguments...);
  cuda::check(cudaGetLastError(), "launching a kernel");
}

}  // namespace tessera::kernel::tiles
