// The update from a tile of gradient rows, all of whose cost is memory traffic.
#include <tessera/ops/margin/lane_row.cuh>

namespace tessera::kernel {
namespace {

template <bool SecondMoment>
__global__ void __launch_bounds__(block_threads)
    update_rows(int64_t rows, const __grid_constant__ UpdateRows<float> u) {
  const int64_t row = on_cuda::thread_index() / 32;
  const int64_t weight_row = row < rows ? u.weight_row(row) : -1;
  if (weight_row < 0) return;
  const int width = static_cast<int>(u.width);
  const int64_t at = weight_row * width;
  if (u.gradient == nullptr) return write_copy(u, at, LaneRow(u.weight, at, width));

  RowUpdate<SecondMoment> update{u, at};
  const LaneRow gradient(u.gradient, row * width, width);
  if (*u.failed_step == 0) update.apply(stepper_of<SecondMoment>(u), gradient);
}

}  // namespace

void update_rows_in_registers(Device device, int64_t rows, const UpdateRows<float>& update) {
  on_cuda::launch(device, update.second != nullptr ? update_rows<true> : update_rows<false>,
                  divide_up(rows * 32, block_threads), block_threads, rows, update);
}

TESSERA_COMPILE_KERNELS(RowKernels<UpdateRows<float>, UpdateRows<double>, UpdateRows<bfloat16>>);

}  // namespace tessera::kernel
