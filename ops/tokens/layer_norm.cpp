#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/tokens/column_sums.h>
#include <tessera/ops/tokens/layer_norm.h>
#include <tessera/ops/tokens/layer_norm_kernels.h>

namespace tessera {
namespace {

/// The inputs as they are recorded, with the vectors in the order of `kernel::NormSum`; then what else is saved.
enum Slot : size_t {
  x_slot,
  carried_slot,
  logits_slot,
  weight_slot,
  bias_slot,
  input_bias_slot,
  gate_bias_slot,
  z_slot,
  moments_slot
};
using Slots = std::vector<Tensor>;

template <class T, bool Gated>
class Normalisation {
 public:
  Normalisation(std::string_view name, DropoutMask dropout, DropoutMask closed)
      : name_(name), dropout_(std::move(dropout)), closed_(std::move(closed)) {}

  Rounded forward(const Slots& inputs, double eps) const {
    const Tensor& x = inputs[x_slot];
    const kernel::Rows rows = rows_of(x);
    Slots saved = inputs;
    saved.push_back(empty(x.shape(), wide_options(x)));
    saved.push_back(empty({rows.count, 2}, wide_options(x)));
    const Tensor y = empty(x.shape(), Gated ? wide_options(x) : x.options());
    const Tensor rounded = y.dtype() == x.dtype() ? Tensor() : empty(x.shape(), x.options());
    with_pack_width(x, [&]<int Width>() {
      kernel::for_each_row(
          x.device(), rows,
          kernel::LayerNorm<T, Gated, Width>{norm(saved), x.data<T>(), inputs[input_bias_slot].data<A>(), A(eps),
                                             (Gated ? rounded : y).template data<T>(), Gated ? y.data<A>() : nullptr});
    });
    saved[x_slot] = {};  // z holds all that is needed of these
    if (!Gated) saved[carried_slot] = {};
    record({y}, inputs, saved, [*this](Backward& b) { backward(b); });
    return {y, rounded.defined() ? rounded : y};
  }

 private:
  using A = Wide<T>;

  static void with_pack_width(const Tensor& x, const auto& body) {
    if (x.size(-1) % kernel::pack_width == 0) return body.template operator()<kernel::pack_width>();
    body.template operator()<1>();
  }

  kernel::Norm<T, Gated> norm(const Slots& saved) const {
    const Tensor& z = saved[z_slot];
    return {.width = z.size(-1),
            .z = z.data<A>(),
            .moments = static_cast<kernel::Pair<A>*>(saved[moments_slot].raw()),
            .weight = saved[weight_slot].data<A>(),
            .bias = saved[bias_slot].data<A>(),
            .carried = saved[carried_slot].data<A>(),
            .logits = saved[logits_slot].data<T>(),
            .gate_bias = saved[gate_bias_slot].data<A>(),
            .dropout = mask_over(name_, dropout_, z, z.size(-1)),
            .closed = mask_over(name_, closed_, z, 1)};
  }

  void backward(Backward& b) const {
    Slots saved;
    for (size_t slot = 0; slot <= moments_slot; ++slot) saved.push_back(b.saved(slot));
    const Tensor& z = saved[z_slot];
    const Device device = z.device();
    const Tensor dy = aligned_rows(b.grad(0));
    const Tensor means = empty_like(saved[moments_slot]);
    kernel::NormGradients<T, Gated> gradients{.norm = norm(saved),
                                              .dy = dy.data<kernel::NormResult<T, Gated>>(),
                                              .means = static_cast<kernel::Pair<A>*>(means.raw())};
    with_pack_width(z, [&]<int Width>() {
      kernel::for_each_row(device, rows_of(z),
                           kernel::NormRowMeans<T, Gated, Width>{gradients.norm, gradients.dy,
                                                                 static_cast<kernel::Pair<A>*>(means.raw())});
    });

    const kernel::Columns cut = kernel::cut_columns(device, rows_of(z).count, z.size(-1), {});
    const Tensor dx = empty(z.shape(), {dtype_of<T>(), device});
    const Tensor dlogits = Gated ? empty_like(dx) : Tensor();
    const Tensor sums = empty({gradients.sum_count, cut.columns, cut.parts}, z.options());
    const Destination of_carried = b.destination(carried_slot);
    const Tensor dcarried = aligned_rows(of_carried.tensor);
    gradients.dx = dx.data<T>();
    gradients.dlogits = dlogits.data<T>();
    gradients.dcarried = dcarried.data<A>();
    gradients.add_to_carried = of_carried.add;
    gradients.sums = sums.data<A>();
    gradients.parts = cut.parts;
    kernel::for_each_column(device, cut, gradients);
    if (dcarried.raw() != of_carried.tensor.raw()) store({of_carried.tensor}, dcarried);
    b.give(x_slot, dx);
    b.give(logits_slot, dlogits);
    finish_column_sums(b, weight_slot, sums);
  }

  std::string_view name_;
  DropoutMask dropout_;
  DropoutMask closed_;
};

template <bool Gated>
Rounded normalise(std::string_view name, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const CopyGate& gate, const LayerNormOptions& options) {
  require_floating(name, x);
  require(x.rank() > 0, "{}: needs an axis to normalise, but got {}", name, x);
  require(options.eps >= 0, "{}: eps is {}, but cannot be negative", name, options.eps);
  const TensorOptions wide = wide_options(x);
  if (Gated) {
    require(!options.residual.defined(), "{}: takes no residual beside the gate's state", name);
    require_exactly(name, "the state", gate.state, x.shape(), wide);
    require_exactly(name, "the logits", gate.logits, x.shape(), x.options());
  } else if (options.residual.defined()) {
    require_exactly(name, "the residual", options.residual, x.shape(), wide);
  }

  Slots inputs{aligned_rows(x), aligned_rows(Gated ? gate.state : options.residual), aligned_rows(gate.logits)};
  const auto add_vector = [&](std::string_view role, const Tensor& vector) {
    if (vector.defined()) require_exactly(name, role, vector, {x.size(-1)}, wide);
    // One kernel writes the gradients of all the vectors, so no two may be the same.
    const auto is_same = [&](const Tensor& other) {
      return other.requires_grad() && other.variable() == vector.variable();
    };
    inputs.push_back(aligned_rows(vector.defined() && std::ranges::any_of(inputs, is_same) ? vector.clone() : vector));
  };
  add_vector("the weight", weight.defined() ? weight : ones({x.size(-1)}, wide));
  add_vector("the bias", bias);
  add_vector("the input's bias", options.input_bias);
  add_vector("the gate's bias", gate.bias);
  return dispatch_floating(x.dtype(), [&]<class T>() {
    return Normalisation<T, Gated>(name, options.dropout, gate.closed).forward(inputs, options.eps);
  });
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const LayerNormOptions& options) {
  if (tracing())
    return traced("layer_norm", {x, weight, bias, options.input_bias, options.residual},
                  {{"eps", options.eps}, {"dropout", options.dropout.probability}},
                  [&] { return layer_norm(x, weight, bias, options); });
  return normalise<false>("layer_norm", x, weight, bias, {}, options).wide;
}

Rounded gated_layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const CopyGate& gate,
                         const LayerNormOptions& options) {
  return normalise<true>("gated_layer_norm", x, weight, bias, gate, options);
}

}  // namespace tessera
