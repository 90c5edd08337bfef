// A warpgroup holds a matrix of 64 rows in its registers, 16 to each warp. Of every block of 8 columns, a thread has
// the two from `column_of(block)`, in the rows `row_of(0)` and `row_of(1)`.
#pragma once

#include <tessera/core/kernel/pack.h>
#include <tessera/ops/hopper/copies.cuh>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel::hopper {

constexpr int warp_rows = 16;
constexpr int step_width = 16;  ///< The columns that one instruction takes.

__device__ inline int warp_in_group() { return threadIdx.x % group_threads / 32; }
__device__ inline int row_of(int half) { return warp_in_group() * warp_rows + tiles::own_row() + 8 * half; }
__device__ inline int column_of(int block) { return 8 * block + tiles::own_column(); }

using tiles::over_row;

/// Reads a warp's 16 rows, which may lie anywhere in boxes, a step at a time.
class RowReader {
 public:
  /// Lanes i and i + 16 name row i: where their `share` of it starts, and its number in its box.
  __device__ RowReader(uint32_t share, unsigned number) : first_(share ^ number % 8 * 16) {}

  __device__ static uint32_t share_of(const void* row) { return address(row) + threadIdx.x / warp_rows % 2 * 16; }

  __device__ Pack<tiles::Pair, 4> read(int step) const {
    Pack<tiles::Pair, 4> words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(first_ ^ step * 32)
                 : "memory");
    return words;
  }

 private:
  uint32_t first_;
};

/// Such a matrix in bfloat16. The writers leave a box as TMA and the tensor cores expect it.
template <int Columns = box_width>
struct Fragments {
  Pack<tiles::Pair, 4> steps[Columns / step_width];

  __device__ tiles::Pair& pair(int block, int half) { return steps[block / 2][block % 2 * 2 + half]; }
  __device__ float2 get(int block, int half) const { return tiles::values_of(steps[block / 2][block % 2 * 2 + half]); }
  __device__ void set(int block, int half, float2 values) { pair(block, half) = tiles::pair_of(values.x, values.y); }

  /// This warp takes the rows of `warp`.
  template <int Rows>
  __device__ static Fragments read(const Box<Rows>& box, int warp = warp_in_group()) {
    const RowReader reader(RowReader::share_of(box.values[warp * warp_rows + threadIdx.x % warp_rows]), threadIdx.x);
    Fragments found;
    each_step(found, [&](int step, auto& words) { words = reader.read(step); });
    return found;
  }

  __device__ void write(Box<64>& box) const {
    each_step(*this, [&](int step, const auto& words) {
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                   :
                   : "r"(line(box, 2 * warp_in_group() + lane_half(), 2 * step + lane_block())), "r"(words[0]),
                     "r"(words[1]), "r"(words[2]), "r"(words[3])
                   : "memory");
    });
  }

  /// As many of the first columns as the box has rows.
  template <int Rows>
  __device__ void write_transposed(Box<Rows>& box) const {
    each_step(*this, [&](int step, const auto& words) {
      if (step >= Rows / step_width) return;
      asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                   :
                   : "r"(line(box, 2 * step + lane_block(), 2 * warp_in_group() + lane_half())), "r"(words[0]),
                     "r"(words[1]), "r"(words[2]), "r"(words[3])
                   : "memory");
    });
  }

 private:
  __device__ static void each_step(auto& fragments, const auto& visit) {
#pragma unroll
    for (int step = 0; step < Columns / step_width; ++step) visit(step, fragments.steps[step]);
  }

  // A step moves four 8 × 8 blocks, and each lane names one line of one of them.
  __device__ static int lane_half() { return threadIdx.x / 8 % 2; }
  __device__ static int lane_block() { return threadIdx.x / 16 % 2; }

  __device__ static uint32_t line(const auto& box, int block_row, int block_column) {
    return address(box.run(8 * block_row + threadIdx.x % 8, 8 * block_column));
  }
};

}  // namespace tessera::kernel::hopper
