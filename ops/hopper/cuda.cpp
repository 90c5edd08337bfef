#include <algorithm>
#include <cstdlib>

#include <cudaTypedefs.h>

#include <tessera/core/error.h>
#include <tessera/core/kernel/geometry.h>
#include <tessera/core/shape.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/hopper/launch.cuh>

namespace tessera::kernel {
namespace {

int attribute_of(Device device, cudaDeviceAttr attribute) {
  int value = 0;
  cuda::check(cudaDeviceGetAttribute(&value, attribute, device.index()), "describing the GPU");
  return value;
}

/// A function of the driver's, which is looked up since a program must also start where there is no driver.
template <class Function>
Function find_in_driver(const char* name) {
  void* function = nullptr;
  cuda::check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), "looking into the driver");
  require(function != nullptr, "the NVIDIA driver lacks {}", name);
  return reinterpret_cast<Function>(function);
}

void require_described(CUresult status, const Shape& shape) {
  require(status == CUDA_SUCCESS, "CUDA: describing a tensor of {} failed with error {}", shape,
          static_cast<int>(status));
}

/// The axes are innermost first. `strides` are in bytes, and leave out the first.
template <size_t Rank>
CUtensorMap encode_map(const bfloat16* values, std::array<int64_t, Rank> sizes, std::array<int64_t, Rank - 1> strides,
                       std::array<int, Rank> box) {
  static const auto encode = find_in_driver<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  std::array<cuuint32_t, Rank> steps;
  steps.fill(1);
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, Rank, const_cast<bfloat16*>(values),
             reinterpret_cast<const cuuint64_t*>(sizes.data()), reinterpret_cast<const cuuint64_t*>(strides.data()),
             reinterpret_cast<const cuuint32_t*>(box.data()), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require_described(status, Shape(sizes.rbegin(), sizes.rend()));
  return map;
}

constexpr int64_t value_bytes = sizeof(bfloat16);

}  // namespace

bool is_hopper(Device device) {
  static const bool allowed = std::getenv("TESSERA_NO_HOPPER") == nullptr;
  return allowed && device.is_cuda() && attribute_of(device, cudaDevAttrComputeCapabilityMajor) == 9;
}

int multiprocessors(Device device) { return attribute_of(device, cudaDevAttrMultiProcessorCount); }

int64_t quickest_parts(Device device, int64_t jobs, int64_t tiles, int blocks_at_once) {
  const int64_t wave = int64_t{blocks_at_once} * multiprocessors(device);
  const auto cost = [&](int64_t parts) {
    constexpr int64_t start = 2;  // what a block's start costs, in tiles
    return divide_up(parts * jobs, wave) * (divide_up(tiles, parts) + start);
  };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= std::min(tiles, wave); ++parts) best = cost(parts) < cost(best) ? parts : best;
  return best;
}

int64_t scoring_parts(Device device, const Scoring& scoring) {
  return quickest_parts(device, divide_up(scoring.query_count, scored_queries),
                        divide_up(scoring.count, scoring.tile_rows));
}

namespace hopper {

CUtensorMap tensor_map(const bfloat16* matrices, int64_t rows, int64_t columns, int box_rows, int64_t count) {
  return tensor_map(matrices, rows, columns, box_rows, count, {columns, rows * columns});
}

CUtensorMap tensor_map(const bfloat16* matrices, int64_t rows, int64_t columns, int box_rows, int64_t count,
                       MatrixStrides apart) {
  return encode_map<3>(matrices, {columns, rows, count}, {apart.rows * value_bytes, apart.matrices * value_bytes},
                       {box_width, box_rows, 1});
}

CUtensorMap pixel_map(const bfloat16* images, PixelAxes sizes, PixelAxes loaded) {
  const int64_t pixel = sizes.channel * value_bytes;
  return encode_map<4>(images, {sizes.channel, sizes.image, sizes.x, sizes.y},
                       {pixel * sizes.x * sizes.y, pixel, pixel * sizes.x},
                       {loaded.channel, loaded.image, loaded.x, loaded.y});
}

CUtensorMap every_second_map(const bfloat16* images, PixelAxes sizes, int box_rows, bool needs_others) {
  static const auto encode = find_in_driver<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
  const int64_t pixel = sizes.channel * value_bytes;
  const int64_t lengths[] = {sizes.channel, sizes.x, sizes.y, sizes.image};
  const int64_t strides[] = {pixel, pixel * sizes.x, pixel * sizes.x * sizes.y};
  constexpr int no_padding[] = {0, 0};
  constexpr cuuint32_t steps[] = {1, 2, 2, 1};
  const auto promotion = needs_others ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 4, const_cast<bfloat16*>(images),
             reinterpret_cast<const cuuint64_t*>(lengths), reinterpret_cast<const cuuint64_t*>(strides), no_padding,
             no_padding, box_width, box_rows, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require_described(status, {sizes.image, sizes.y, sizes.x, sizes.channel});
  return map;
}

ClusterLaunch::ClusterLaunch(Device device, const void* kernel, int cluster, int threads, size_t shared_bytes,
                             bool early)
    : stream_(cuda::stream_on(device)),
      kernel_(kernel),
      cluster_(cluster),
      threads_(threads),
      shared_bytes_(shared_bytes),
      early_(early && cuda::can_start_early(device, kernel)) {
  cuda::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes)),
              "reserving shared memory");
}

cudaLaunchConfig_t ClusterLaunch::configure(dim3 blocks, Attributes& attributes) const {
  attributes[0].id = cudaLaunchAttributeClusterDimension;
  attributes[0].val.clusterDim = {static_cast<unsigned>(cluster_), 1, 1};
  attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[1].val.programmaticStreamSerializationAllowed = 1;
  return {blocks, dim3(threads_), shared_bytes_, stream_, attributes.data(), early_ ? 2U : 1U};
}

int ClusterLaunch::resident_clusters() const {
  Attributes attributes{};
  const cudaLaunchConfig_t config = configure(dim3(cluster_), attributes);
  int clusters = 0;
  cuda::check(cudaOccupancyMaxActiveClusters(&clusters, kernel_, &config), "sizing a launch");
  return clusters;
}

void ClusterLaunch::run_packed(dim3 blocks, void** arguments) const {
  Attributes attributes{};
  const cudaLaunchConfig_t config = configure(blocks, attributes);
  cuda::check(cudaLaunchKernelExC(&config, kernel_, arguments), "launching a kernel");
}

}  // namespace hopper
}  // namespace tessera::kernel
