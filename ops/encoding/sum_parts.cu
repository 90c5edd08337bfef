#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/encoding/single_pass_kernels.h>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel {
namespace {

constexpr int summing_lanes = 8;

/// A block takes `summing_lanes` runs of 8 columns, and its rows of threads take turns over the parts.
__global__ void sum_parts(const __grid_constant__ SumParts pass) {
  __shared__ Pack<float, 8> sums[block_threads / summing_lanes][summing_lanes];
  const int column = (blockIdx.y * summing_lanes + threadIdx.x) * 8;
  const auto add = [](Pack<float, 8>& sum, const Pack<float, 8>& term) {
    TESSERA_EACH_LANE
    for (int i = 0; i < 8; ++i) sum[i] += term[i];
  };
  Pack<float, 8> sum{};
#pragma unroll 4
  for (int64_t part = threadIdx.y; part < pass.parts && column < pass.width; part += blockDim.y) {
    add(sum, load<8>(pass.terms + (blockIdx.x * pass.parts + part) * pass.width + column));
  }
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || column >= pass.width) return;
  for (int row = 1; row < blockDim.y; ++row) add(sum, sums[row][threadIdx.x]);
  const int64_t at = int64_t{blockIdx.x} * pass.width + column;
  pass.wide != nullptr ? save(pass.wide + at, sum) : tiles::save_rounded(pass.narrow + at, sum);
}

}  // namespace

void launch_on_cuda(Device device, const SumParts& pass) {
  const dim3 threads(summing_lanes, std::min<int64_t>(divide_up(pass.parts, 2), block_threads / summing_lanes));
  on_cuda::launch(device, sum_parts, dim3(pass.outer, divide_up(pass.width, 8 * summing_lanes)), threads, pass);
}

}  // namespace tessera::kernel
