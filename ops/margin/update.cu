// The update from a tile of gradient rows, all of whose cost is memory traffic.
#include <tessera/ops/margin/lane_row.cuh>

namespace tessera::kernel {
namespace {

template <class S, bool SecondMoment, int Lanes>
__global__ void __launch_bounds__(block_threads, 2) update_rows(int64_t rows, const __grid_constant__ UpdateRows<S> u) {
  if (u.gradient != nullptr && *u.failed_step != 0) return;
  const int64_t row = on_cuda::thread_index() / Lanes;
  LaneRow<S, Lanes> own(u, row < rows ? u.weight_row(row) : -1);
  if (u.gradient != nullptr) {
    own.template update<SecondMoment>(
        stepper_of<SecondMoment>(u),
        [&](int offset) {
          return load<LaneRow<S, Lanes>::run>(u.gradient + row * u.width + own.first_column() + offset);
        },
        [] {});
  }
  own.write_copy();
}

}  // namespace

template <class S>
void update_rows_in_registers(Device device, int64_t rows, const UpdateRows<S>& update) {
  choose_variant(
      update, [&]<bool SecondMoment, int Lanes>(std::bool_constant<SecondMoment>, std::integral_constant<int, Lanes>) {
        on_cuda::launch(device, update_rows<S, SecondMoment, Lanes>, divide_up(rows * Lanes, block_threads),
                        block_threads, rows, update);
      });
}

template void update_rows_in_registers(Device, int64_t, const UpdateRows<float>&);
template void update_rows_in_registers(Device, int64_t, const UpdateRows<bfloat16>&);

TESSERA_COMPILE_KERNELS(RowKernels<UpdateRows<float>, UpdateRows<double>, UpdateRows<bfloat16>>);

}  // namespace tessera::kernel
