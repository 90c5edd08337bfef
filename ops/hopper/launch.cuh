// What the host needs to start a kernel for Hopper GPUs.
#pragma once

#include <array>

#include <cuda.h>

#include <tessera/core/bfloat16.h>
#include <tessera/core/cuda/check.cuh>

namespace tessera::kernel::hopper {

constexpr int box_width = 64;
constexpr int group_threads = 128;  ///< Of a warpgroup.

/// Every operand is rows of 64 values, which TMA stores with the 128-byte swizzle.
template <int Rows>
struct alignas(1024) Box {
  bfloat16 values[Rows][box_width];

  /// Where the 8 values from `column`, a multiple of 8, lie.
  TESSERA_HOST_DEVICE const bfloat16* run(unsigned row, unsigned column) const {
    return values[row] + (column ^ row % 8 * 8);
  }
  TESSERA_HOST_DEVICE bfloat16* run(unsigned row, unsigned column) { return values[row] + (column ^ row % 8 * 8); }
};

/// Describes `count` contiguous matrices to TMA. Outside a matrix, loads give zeros and stores do nothing.
CUtensorMap tensor_map(const bfloat16* matrices, int64_t rows, int64_t columns, int box_rows, int64_t count = 1);

/// The same for matrices with other strides, which are multiples of 8.
struct MatrixStrides {
  int64_t rows;
  int64_t matrices;
};
CUtensorMap tensor_map(const bfloat16* matrices, int64_t rows, int64_t columns, int box_rows, int64_t count,
                       MatrixStrides apart);

/// A place in a batch of images, or a size.
struct PixelAxes {
  int channel;
  int image;
  int x;
  int y;
};

/// Describes channels-last images so that a load brings a box for each pixel, with a row for each image.
CUtensorMap pixel_map(const bfloat16* images, PixelAxes sizes, PixelAxes loaded);

/// Describes channels-last images so that a load brings every second pixel of every second line, as the rows of one
/// box. It goes on from line to line, and from image to image. Unless it `needs_others`, the cache is spared the pixels
/// between.
CUtensorMap every_second_map(const bfloat16* images, PixelAxes sizes, int box_rows, bool needs_others);

/// A kernel that runs in clusters of blocks, with as much shared memory as it asks for.
class ClusterLaunch {
 public:
  /// An `early` kernel calls `await_earlier_kernel` before it touches global memory.
  ClusterLaunch(Device device, const void* kernel, int cluster, int threads, size_t shared_bytes, bool early = false);

  /// How many clusters the card runs at once.
  int resident_clusters() const;

  template <class... Arguments>
  void run(dim3 blocks, const Arguments&... arguments) const {
    const void* pointers[] = {&arguments...};
    run_packed(blocks, const_cast<void**>(pointers));
  }

 private:
  using Attributes = std::array<cudaLaunchAttribute, 2>;
  cudaLaunchConfig_t configure(dim3 blocks, Attributes& attributes) const;
  void run_packed(dim3 blocks, void** arguments) const;

  cudaStream_t stream_;
  const void* kernel_;
  int cluster_;
  int threads_;
  size_t shared_bytes_;
  bool early_;
};

}  // namespace tessera::kernel::hopper
