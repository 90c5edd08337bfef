#include <algorithm>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/margin/gradient.h>
#include <tessera/ops/margin/update.h>
#include <tessera/ops/margin/update_kernels.h>

namespace tessera {
namespace {

const ClassGradient* as_class_gradient(const std::shared_ptr<const FactoredGradient>& factor) {
  return dynamic_cast<const ClassGradient*>(factor.get());
}

template <class A>
void run(Device device, int64_t rows, const kernel::UpdateRows<A>& update) {
  if constexpr (kernel::with_cuda && std::is_same_v<A, float>) {
    const bool aligned = update.width % 4 == 0 && reinterpret_cast<uintptr_t>(update.weight) % 16 == 0;
    if (device.is_cuda() && rows > 0 && aligned && update.width <= kernel::widest_row_in_registers) {
      return kernel::update_rows_in_registers(device, rows, update);
    }
  }
  kernel::for_each_row(device, {rows, update.width}, update);
}

}  // namespace

bool has_only_class_factors(const LeafGradient& gradient) {
  const auto& factors = gradient.factors;
  return !gradient.written && !factors.empty() && std::all_of(factors.begin(), factors.end(), [&](const auto& factor) {
    const ClassGradient* own = as_class_gradient(factor);
    return own != nullptr && own->rows().unit() == as_class_gradient(factors.front())->rows().unit();
  });
}

void update_class_rows(const UpdateTarget& target, const LeafGradient& gradient, const StepControl& control) {
  require(has_only_class_factors(gradient), "update_class_rows: the gradient of {} is not the head's", target.master);
  for (const auto& factor : gradient.factors) as_class_gradient(factor)->require_current();
  const NoGrad no_grad;
  const ClassRows& rows = as_class_gradient(gradient.factors.front())->rows();
  for (const Chunk chunk : rows.chunks()) {
    const Tensor tile = empty({chunk.size(), rows.width()}, rows.wide());
    bool add = false;
    for (const auto& factor : gradient.factors) {
      as_class_gradient(factor)->write_tile(chunk, {tile, std::exchange(add, true)});
    }
    dispatch_wide(tile.dtype(), [&]<class A>() {
      const auto from = [&](auto* data) { return data != nullptr ? data + chunk.begin * rows.width() : nullptr; };
      run(tile.device(), chunk.size(),
          kernel::UpdateRows<A>{from(target.master.data<A>()), from(target.copy.data<bfloat16>()), rows.width(),
                                rows.unit(), tile.data<A>(), from(target.first.data<A>()),
                                from(target.second.data<A>()), target.steps.data<int64_t>(), target.rule,
                                control.lr.data<double>(), control.failed_step.data<int64_t>()});
    });
  }
  if (target.steps.defined()) store({target.steps, true}, control.failed_step == 0);
  target.master.mark_changed();
  if (target.copy.defined()) target.copy.mark_changed();
}

void write_unit_rows(const Tensor& copy, const Tensor& weight) {
  require_rank("write_unit_rows", "the weight", weight, 2);
  require_exactly("write_unit_rows", "the copy", copy, weight.shape(), {DType::bfloat16, weight.device()});
  require(weight.is_contiguous() && copy.is_contiguous(), "write_unit_rows: needs contiguous rows");
  run(weight.device(), weight.size(0),
      kernel::UpdateRows<float>{weight.data<float>(), copy.data<bfloat16>(), weight.size(1), true});
  copy.mark_changed();
}

}  // namespace tessera
