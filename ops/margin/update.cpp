#include <algorithm>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/margin/gradient.h>
#include <tessera/ops/margin/update.h>
#include <tessera/ops/margin/update_kernels.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

/// With a null for each factor of another kind.
std::vector<const ClassGradient*> class_factors(const LeafGradient& gradient) {
  std::vector<const ClassGradient*> parts;
  parts.reserve(gradient.factors.size());
  for (const auto& factor : gradient.factors) parts.push_back(dynamic_cast<const ClassGradient*>(factor.get()));
  return parts;
}

template <class S>
void run(Device device, int64_t rows, const kernel::UpdateRows<S>& update) {
  if constexpr (kernel::with_cuda && !std::is_same_v<S, double>) {
    const bool aligned = update.width * sizeof(S) % 16 == 0 && kernel::is_aligned(update.weight);
    if (device.is_cuda() && rows > 0 && aligned && update.width <= kernel::widest_row_in_registers) {
      return kernel::update_rows_in_registers(device, rows, update);
    }
  }
  kernel::for_each_row(device, {rows, update.width}, update);
}

/// An update that only writes the compute copy.
template <class S>
kernel::UpdateRows<S> copying(const Tensor& weight, const Tensor& copy, int64_t width, bool unit_copy) {
  constexpr bool keeps_lengths = std::is_same_v<S, bfloat16>;
  return {.weight = weight.data<S>(),
          .copy = keeps_lengths ? nullptr : copy.data<bfloat16>(),
          .width = width,
          .unit_copy = unit_copy,
          .inverse_lengths = keeps_lengths ? copy.data<Wide<S>>() : nullptr};
}

TensorOptions gradient_options(const UpdateTarget& target) {
  return {wide(target.master.dtype()), target.master.device()};
}

/// `parts` all have the same rows.
void update_chunks(const UpdateTarget& target, const std::vector<const ClassGradient*>& parts,
                   const StepControl& control) {
  const ClassGradient::Layout& layout = parts.front()->layout();
  dispatch_floating(target.master.dtype(), [&]<class S>() {
    kernel::UpdateRows<S> update = copying<S>(target.master, target.copy, layout.width, target.unit_copy);
    update.unit = layout.unit;
    update.first = target.first.data<S>();
    update.second = target.second.data<S>();
    update.steps = target.steps.data<int64_t>();
    update.rule = target.rule;
    update.lr = control.lr.data<double>();
    update.failed_step = control.failed_step.data<int64_t>();
    update.rounding = {.seed = target.seed, .purpose = purpose("row rounding")};
    update.run_step = control.step.data<int64_t>();
    update.first_weight_row = target.first_class * layout.centres;
    if constexpr (!std::is_same_v<S, double>) {
      if (ProductGradient::update_on_hopper(parts, update)) return;
    }
    for (const Chunk chunk : layout.chunks) {
      const Tensor tile = empty({chunk.size(), layout.width}, gradient_options(target));
      for (const ClassGradient* part : parts) part->write_tile(chunk, {tile, part != parts.front()});
      update.weight_row = layout.map(chunk);
      update.gradient = tile.data<Wide<S>>();
      run(tile.device(), chunk.size(), update);
    }
  });
}

}  // namespace

bool has_only_class_factors(const LeafGradient& gradient) {
  const auto parts = class_factors(gradient);
  const auto fits = [&](const ClassGradient* part) {
    return part != nullptr && part->layout().unit == parts.front()->layout().unit &&
           part->layout().sample.defined() == parts.front()->layout().sample.defined();
  };
  return !gradient.written && !parts.empty() && std::all_of(parts.begin(), parts.end(), fits);
}

Tensor class_gradient_check(const LeafGradient& gradient) {
  require(has_only_class_factors(gradient), "class_gradient_check: the gradient is not the head's");
  const NoGrad no_grad;
  Tensor check;
  for (const ClassGradient* part : class_factors(gradient)) {
    check = check.defined() ? check + part->finite_check() : part->finite_check();
  }
  return check;
}

void rescale_class_gradient(const LeafGradient& gradient, const Tensor& factor) {
  require(has_only_class_factors(gradient), "rescale_class_gradient: the gradient is not the head's");
  const NoGrad no_grad;
  for (const ClassGradient* part : class_factors(gradient)) part->rescale(factor);
}

LeafGradient as_class_factors(const Tensor& dense) {
  constexpr int64_t chunk_elements = 1 << 24;
  const int64_t width = dense.size(-1);
  const Tensor rows = reshape(dense, {-1, width});
  const ClassGradient::Layout layout{.centres = rows.size(0) / dense.size(0),
                                     .width = width,
                                     .unit = false,
                                     .chunks = cut_into_chunks(rows.size(0), kernel::divide_up(chunk_elements, width))};
  return {.factors = {std::make_shared<StoredGradient>(layout, rows)}};
}

void update_class_rows(const UpdateTarget& target, const LeafGradient& gradient, const StepControl& control) {
  require(has_only_class_factors(gradient), "update_class_rows: the gradient of {} is not the head's", target.master);
  require(target.master.dtype() != DType::bfloat16 || control.step.defined(),
          "update_class_rows: bfloat16 rows need the step, which keys their rounding");
  const NoGrad no_grad;
  const auto parts = class_factors(gradient);
  for (const ClassGradient* part : parts) part->require_current();
  if (parts.size() > 1 && parts.front()->layout().sample.defined()) {
    update_chunks(target, {join_samples(parts, target.master.size(0), gradient_options(target)).get()}, control);
  } else {
    update_chunks(target, parts, control);
  }
  if (target.steps.defined()) store({target.steps, true}, control.failed_step == 0);
  target.master.mark_changed();
  if (target.copy.defined()) target.copy.mark_changed();
}

Tensor empty_unit_rows(const Tensor& weight) {
  const auto [shape, options] = unit_rows_of(weight);
  return empty(shape, options);
}

void write_unit_rows(const Tensor& copy, const Tensor& weight) {
  const auto [shape, options] = unit_rows_of(weight);
  require_exactly("write_unit_rows", "the copy", copy, shape, options);
  require(weight.is_contiguous() && copy.is_contiguous(), "write_unit_rows: needs contiguous rows");
  dispatch_floating(weight.dtype(), [&]<class S>() {
    run(weight.device(), rows_of(weight).count, copying<S>(weight, copy, weight.size(-1), /*unit_copy=*/true));
  });
  copy.mark_changed();
}

}  // namespace tessera
