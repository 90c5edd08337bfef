// The residual kernels in one pass over memory each. A block holds four whole rows in its registers, four columns to a
// thread. Going backward it takes rows until none is left, and so sums its columns on the way.
#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/tiles.cuh>
#include <tessera/ops/transformer/residual_kernels.h>

namespace tessera::kernel {
namespace {

using tiles::floats_of;
using tiles::stored_as;

constexpr int held_rows = 4;
constexpr int most_threads = widest_held_residual / 4;
using Quad = Pack<float, 4>;

/// Replaces each value by its sum over the block. Two calls in a row need different `room`.
template <int Count>
__device__ void sum_over_block(Pack<float, Count>& values, Pack<float, Count> (&room)[most_threads / 32]) {
  TESSERA_EACH_LANE
  for (int i = 0; i < Count; ++i) values[i] = on_cuda::warp_reduce(values[i], Add{});
  if (threadIdx.x % 32 == 0) room[threadIdx.x / 32] = values;
  __syncthreads();
  values = room[0];
  for (int warp = 1; warp < blockDim.x / 32; ++warp) {
    const Pack<float, Count> others = room[warp];
    TESSERA_EACH_LANE
    for (int i = 0; i < Count; ++i) values[i] += others[i];
  }
}

/// A thread's columns. What is absent reads as 0.
struct Share {
  int64_t rows;
  int64_t width;
  int column = threadIdx.x * 4;

  __device__ bool has(int64_t row) const { return row < rows && column < width; }

  template <class T>
  __device__ Pack<T, 4> read(const T* matrix, int64_t row = 0) const {
    return load_optional<4>(has(row) ? matrix : nullptr, row * width + column);
  }

  template <class T>
  __device__ void write(T* matrix, int64_t row, const Quad& values) const {
    if (matrix != nullptr && has(row)) save(matrix + row * width + column, stored_as<T>(values));
  }

  /// Into the L2 cache.
  template <class T>
  __device__ void ask_for(const T* matrix, int64_t first_row) const {
    const int64_t row = first_row + threadIdx.x % held_rows;  // neighbouring threads share a line
    if (matrix != nullptr && has(row)) on_cuda::prefetch_line(matrix + row * width + column);
  }

  __device__ Quad read_scale(const float* scale) const { return scale != nullptr ? read(scale) : Quad{{1, 1, 1, 1}}; }
};

template <class T>
__device__ float factor_of(const Residual<T>& r, int64_t row, int64_t rows) {
  return r.factors != nullptr && row < rows ? r.factors[unsigned(row) / unsigned(r.sample_rows)] : 1;
}

template <class T>
__global__ void __launch_bounds__(most_threads, 2)
    add_and_norm(int64_t rows, const __grid_constant__ AddAndNorm<T> pass) {
  __shared__ Pack<float, held_rows> room[2][most_threads / 32];
  on_cuda::await_earlier_kernel();
  const Residual<T>& r = pass.r;
  const Share own{rows, r.width};
  const int64_t first = int64_t{blockIdx.x} * held_rows;
  Quad z[held_rows];
  Pack<T, 4> x[held_rows];
  TESSERA_EACH_LANE
  for (int k = 0; k < held_rows; ++k) z[k] = own.read(pass.stream, first + k), x[k] = own.read(r.x, first + k);
  if (r.x != nullptr) {
    const Quad x_bias = own.read(r.x_bias);
    const Quad scale = own.read_scale(r.scale);
    TESSERA_EACH_LANE
    for (int k = 0; k < held_rows; ++k) {
      const float factor = factor_of(r, first + k, rows);
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) z[k][i] += factor * (scale[i] * (floats_of(x[k])[i] + x_bias[i]));
      own.write(r.z, first + k, z[k]);
    }
  }
  if (pass.y == nullptr) return;

  const Quad weight = own.read(r.weight);
  const Quad bias = own.read(pass.bias);
  const auto width = static_cast<float>(r.width);
  Pack<float, held_rows> means;
  TESSERA_EACH_LANE
  for (int k = 0; k < held_rows; ++k) means[k] = (z[k][0] + z[k][1]) + (z[k][2] + z[k][3]);
  sum_over_block(means, room[0]);
  Pack<float, held_rows> squares{};
  TESSERA_EACH_LANE
  for (int k = 0; k < held_rows; ++k) {
    means[k] /= width;
    TESSERA_EACH_LANE
    for (int i = 0; i < 4; ++i) z[k][i] -= means[k], squares[k] += own.has(0) ? z[k][i] * z[k][i] : 0;
  }
  sum_over_block(squares, room[1]);
  TESSERA_EACH_LANE
  for (int k = 0; k < held_rows; ++k) {
    const float inverse = rsqrtf(squares[k] * reciprocal(width) + pass.eps);
    if (threadIdx.x == 0 && first + k < rows) r.moments[first + k] = {means[k], inverse};
    TESSERA_EACH_LANE
    for (int i = 0; i < 4; ++i) z[k][i] = z[k][i] * inverse * weight[i] + bias[i];
    own.write(pass.y, first + k, z[k]);
  }
}

template <class T>
__global__ void __launch_bounds__(most_threads)
    differentiate(int64_t rows, const __grid_constant__ ResidualGradients<T> pass) {
  __shared__ Pack<float, 2 * held_rows> room[2][most_threads / 32];
  on_cuda::await_earlier_kernel();
  const Residual<T>& r = pass.r;
  const Share own{rows, r.width};
  const Quad weight = own.read(r.weight);
  const Quad x_bias = own.read(r.x_bias);
  const Quad scale = own.read_scale(r.scale);
  const float share = reciprocal(static_cast<float>(r.width));
  Quad totals[ResidualGradients<T>::sum_count] = {};
  int turn = 0;
  for (int64_t first = int64_t{blockIdx.x} * held_rows; first < rows;
       first += int64_t{gridDim.x} * held_rows, turn ^= 1) {
    Quad dz[held_rows];
    Quad unit[held_rows];
    Pack<T, 4> dy[held_rows];
    Pack<T, 4> x[held_rows];
    Pair<float> moments[held_rows];
    TESSERA_EACH_LANE
    for (int k = 0; k < held_rows; ++k) {
      dz[k] = own.read(pass.dz, first + k), unit[k] = own.read(r.z, first + k);
      dy[k] = own.read(pass.dy, first + k), x[k] = own.read(r.x, first + k);
      moments[k] = pass.dy != nullptr && first + k < rows ? r.moments[first + k] : Pair<float>{};
    }
    const int64_t next = first + int64_t{gridDim.x} * held_rows;
    own.ask_for(pass.dz, next), own.ask_for(r.z, next), own.ask_for(pass.dy, next), own.ask_for(r.x, next);
    Pack<float, 2 * held_rows> sums{};
    if (pass.dy != nullptr) {
      TESSERA_EACH_LANE
      for (int k = 0; k < held_rows; ++k) {
        TESSERA_EACH_LANE
        for (int i = 0; i < 4; ++i) {
          const float dn = floats_of(dy[k])[i];
          unit[k][i] = (unit[k][i] - moments[k].first) * moments[k].second;
          sums[2 * k] += dn * weight[i], sums[2 * k + 1] += dn * weight[i] * unit[k][i];
          totals[0][i] += dn * unit[k][i], totals[1][i] += dn;
        }
      }
      sum_over_block(sums, room[turn]);
    }
    TESSERA_EACH_LANE
    for (int k = 0; k < held_rows; ++k) {
      const float factor = factor_of(r, first + k, rows);
      Quad of_x;
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) {
        const float through_norm =
            floats_of(dy[k])[i] * weight[i] - share * (sums[2 * k] + unit[k][i] * sums[2 * k + 1]);
        dz[k][i] += moments[k].second * through_norm;
        of_x[i] = factor * dz[k][i] * scale[i];
        totals[2][i] += of_x[i];
        totals[3][i] += factor * dz[k][i] * (floats_of(x[k])[i] + x_bias[i]);
      }
      own.write(pass.dstream, first + k, dz[k]);
      own.write(pass.dx, first + k, of_x);
    }
  }
  if (own.column >= r.width) return;
  TESSERA_EACH_LANE
  for (int sum = 0; sum < ResidualGradients<T>::sum_count; ++sum) {
    TESSERA_EACH_LANE
    for (int i = 0; i < 4; ++i) pass.sums[(sum * r.width + own.column + i) * gridDim.x + blockIdx.x] = totals[sum][i];
  }
}

int threads_for(int64_t width) { return static_cast<int>(divide_up(width, 4 * 32)) * 32; }

}  // namespace

int64_t held_residual_parts(int64_t rows, int64_t width) {
  constexpr int64_t multiprocessors = 132;  // an H100's, on any card, so that the sums depend on the sizes alone
  return std::min(divide_up(rows, held_rows), multiprocessors * (most_threads / threads_for(width)));
}

template <class T>
void run_in_registers(Device device, int64_t rows, const AddAndNorm<T>& pass) {
  on_cuda::launch_early(device, add_and_norm<T>, divide_up(rows, held_rows), threads_for(pass.r.width), rows, pass);
}

template <class T>
void run_in_registers(Device device, int64_t rows, const ResidualGradients<T>& pass) {
  on_cuda::launch_early(device, differentiate<T>, pass.parts, threads_for(pass.r.width), rows, pass);
}

template void run_in_registers(Device, int64_t, const AddAndNorm<float>&);
template void run_in_registers(Device, int64_t, const AddAndNorm<bfloat16>&);
template void run_in_registers(Device, int64_t, const ResidualGradients<float>&);
template void run_in_registers(Device, int64_t, const ResidualGradients<bfloat16>&);

}  // namespace tessera::kernel
