// The update is the head's largest cost, and all of it is memory traffic. A warp holds a whole row in registers, so
// every value is read once, 16 bytes at a time, and all of a row's loads are in flight before its first reduction.
#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/margin/update_kernels.h>

namespace tessera::kernel {
namespace {

using Quad = Pack<float, 4>;
constexpr int quads = widest_row_in_registers / (32 * 4);

/// One lane's share of a row. Values past the row's end are 0.
struct LaneRow {
  Quad values[quads];

  __device__ static void each(const auto& visit) {
#pragma unroll
    for (int quad = 0; quad < quads; ++quad) visit(quad, static_cast<int>(quad * 32 + threadIdx.x % 32) * 4);
  }

  __device__ LaneRow(const float* matrix, int64_t at, int width) {
    each(
        [&](int quad, int column) { values[quad] = load_optional<4>(column < width ? matrix : nullptr, at + column); });
  }

  __device__ void write(float* matrix, int64_t at, int width) const {
    each([&](int quad, int column) {
      if (matrix != nullptr && column < width) save(matrix + at + column, values[quad]);
    });
  }

  __device__ float dot(const LaneRow& other) const {
    float sum = 0;
    each([&](int quad, int) {
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) sum = fmaf(values[quad][i], other.values[quad][i], sum);
    });
    return on_cuda::warp_reduce(sum, Add{});
  }
};

template <bool SecondMoment>
__global__ void __launch_bounds__(block_threads)
    update_rows(int64_t rows, const __grid_constant__ UpdateRows<float> u) {
  const int64_t row = on_cuda::thread_index() / 32;
  const int64_t weight_row = row < rows ? u.weight_row(row) : -1;
  if (weight_row < 0) return;
  const int width = static_cast<int>(u.width);
  const int64_t at = weight_row * width;
  LaneRow w(u.weight, at, width);

  if (u.gradient != nullptr) {
    const LaneRow g(u.gradient, row * width, width);
    LaneRow first(u.first, at, width);
    LaneRow second(SecondMoment ? u.second : nullptr, at, width);
    if (*u.failed_step != 0) return;
    UpdateRule rule = u.rule;
    if (!SecondMoment && rule.kind != UpdateRule::Kind::nesterov)
      rule.kind = UpdateRule::Kind::sgd;  // drops AdamW's code
    const Stepper<float> step(rule, *u.lr, u.steps);
    const UnitMap<float> map(u.unit ? w.dot(w) : 1);
    const float dot = u.unit ? w.dot(g) : 0;
    LaneRow::each([&](int quad, int column) {
      if (column >= width) return;
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) {
        float& weight = w.values[quad][i];
        weight =
            step(weight, map.gradient(weight, g.values[quad][i], dot), first.values[quad][i], second.values[quad][i]);
      }
    });
    w.write(u.weight, at, width);
    first.write(u.first, at, width);
    if (SecondMoment) second.write(u.second, at, width);
  }

  if (u.copy == nullptr) return;
  const float inverse = u.unit_copy ? UnitMap<float>(w.dot(w)).inverse : 1;
  LaneRow::each([&](int quad, int column) {
    Pack<bfloat16, 4> rounded;
    TESSERA_EACH_LANE
    for (int i = 0; i < 4; ++i) rounded[i] = bfloat16(w.values[quad][i] * inverse);
    if (column < width) save(u.copy + at + column, rounded);
  });
}

}  // namespace

void update_rows_in_registers(Device device, int64_t rows, const UpdateRows<float>& update) {
  on_cuda::launch(device, update.second != nullptr ? update_rows<true> : update_rows<false>,
                  divide_up(rows * 32, block_threads), block_threads, rows, update);
}

TESSERA_COMPILE_KERNELS(RowKernels<UpdateRows<float>, UpdateRows<double>>);

}  // namespace tessera::kernel
