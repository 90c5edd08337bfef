#include <tessera/ops/channels.h>
#include <tessera/ops/conv/subsampled.h>
#include <tessera/ops/norm/gradient_kernels.h>
#include <tessera/ops/norm/neighbours.h>
#include <tessera/ops/norm/passes.h>

namespace tessera {
namespace norm {
namespace {

template <class T>
kernel::BackwardInputs<T> inputs_of(const Backward& b, const Tensor& dy) {
  return {b.saved(saved_x).data<T>(), b.saved(saved_residual).data<T>(), dy.data<T>(),
          b.saved(saved_table).data<Wide<T>>()};
}

/// Each part leaves sums, so a pass that takes them has few.
kernel::Columns cut_for(const Backward& b, const Tensor& dy, bool takes_sums, const void* dx = nullptr,
                        const void* x_below = nullptr) {
  const auto cut = kernel::cut_columns(dy.device(), row_count(dy), dy.size(1),
                                       {b.saved(saved_x).raw(), b.saved(saved_residual).raw(), dy.raw(), dx, x_below});
  return kernel::in_thin_blocks(dy.device(), cut, takes_sums ? 1 : 4);
}

Tensor sum_gradients(const Backward& b, const Tensor& dy, bool activated) {
  const auto cut = cut_for(b, dy, /*takes_sums=*/true);
  Tensor sums = empty({activated ? 3 : 2, cut.columns, cut.parts}, wide_options(dy));
  dispatch_floating(dy.dtype(), [&]<class T>() {
    using A = Wide<T>;
    const auto run = [&]<bool Activated>(std::bool_constant<Activated>) {
      kernel::for_each_column(dy.device(), cut,
                              kernel::SumGradients<T, Activated>{inputs_of<T>(b, dy), plane_of<A>(sums, 0),
                                                                 plane_of<A>(sums, 1), plane_of<A>(sums, 2)});
    };
    activated ? run(std::true_type{}) : run(std::false_type{});
  });
  return sums;
}

/// Returns the shift and the tilt.
Tensor give_parameter_gradients(Backward& b, const Gradient& norm, const Tensor& sums) {
  Tensor shift_and_tilt = empty({2, sums.size(1)}, sums.options());
  dispatch_wide(sums.dtype(), [&]<class A>() {
    kernel::FinishGradients<A> finish{plane_of<A>(sums, 0),
                                      plane_of<A>(sums, 1),
                                      b.needs(slope_input) ? plane_of<A>(sums, 2) : nullptr,
                                      row_count(b.saved(saved_x)),
                                      sums.size(1),
                                      sums.size(2),
                                      norm.training,
                                      b.saved(saved_table).data<A>(),
                                      shift_and_tilt.data<A>()};
    for (int i = 0; i < 3; ++i) {
      const Destination destination = b.destination(weight_input + i);
      finish.gradients[i] = destination.tensor.data<A>();
      finish.add[i] = destination.add;
    }
    run_per_channel(sums.device(), finish, norm.training ? norm.gather : nullptr);
  });
  return shift_and_tilt;
}

/// The norm that made an input, if the pass that gives x its gradient can take that one's sums.
std::optional<NormBelow> norm_to_ride(const Backward& b, Input input) {
  if (input == residual_input && b.has_other_terms(input)) return std::nullopt;
  std::optional<NormBelow> below = norm_below(b, input);
  if (!below || !below->activated) return below;
  // Then the pass makes x anew, so nothing else may have gone into that.
  const bool can_remake = input == x_input && !below->signs.defined() && b.saved(saved_x).version() == 0;
  return can_remake ? below : std::nullopt;
}

void give_input_gradients(Backward& b, const Tensor& dy, bool activated, const Tensor& shift_and_tilt) {
  const auto subsampled = b.take_postponed<conv::SubsampledGradient>(x_input);
  const Destination wanted = b.destination(x_input);
  const bool direct = wanted.wanted() && wanted.tensor.dtype() == dy.dtype() &&
                      same_layout(dy.shape(), wanted.tensor.strides(), dy.strides());
  const Destination dx = direct ? wanted : Destination{empty_channels_last(dy)};
  const Tensor dz = activated && b.needs(residual_input) ? empty_channels_last(dy) : Tensor{};
  std::optional<NormBelow> below = direct && !activated ? norm_to_ride(b, x_input) : std::nullopt;
  const bool for_residual = !below && !activated;
  if (for_residual) below = norm_to_ride(b, residual_input);
  const auto cut = cut_for(b, dy, below.has_value(), dx.tensor.raw(), below ? below->x.raw() : nullptr);
  if (below) *below->sums = empty({below->activated ? 3 : 2, cut.columns, cut.parts}, wide_options(dy));
  const auto ride = ride_of(below ? below->activated : activated, below.has_value());
  dispatch_ride(dy.dtype(), ride, [&]<class T, kernel::Ride Along>() {
    using A = Wide<T>;
    kernel::InputGradient<T, Along> pass{inputs_of<T>(b, dy),
                                         shift_and_tilt.data<A>(),
                                         dx.tensor.data<T>(),
                                         dx.add,
                                         conv::SubsampledGradient::for_kernel<T>(subsampled.get()),
                                         dz.data<T>(),
                                         kernel::evicts_inputs(dy.numel())};
    if (below)
      pass.below = {below->x.data<T>(),           below->table.data<A>(),       plane_of<A>(*below->sums, 0),
                    plane_of<A>(*below->sums, 1), plane_of<A>(*below->sums, 2), for_residual};
    kernel::for_each_column(dy.device(), cut, pass);
  });
  if (!direct) store(wanted, dx.tensor);
  if (dz.defined()) b.give(residual_input, dz);
}

}  // namespace

void Gradient::operator()(Backward& b) const {
  const Tensor dy = b.grad(0).channels_last();
  const bool still_activated = activated && !sums.defined();
  const Tensor shift_and_tilt =
      give_parameter_gradients(b, *this, sums.defined() ? sums : sum_gradients(b, dy, activated));
  if (b.needs(x_input) || (still_activated && b.needs(residual_input)))
    give_input_gradients(b, dy, still_activated, shift_and_tilt);
  if (!still_activated) b.give(residual_input, dy);
}

}  // namespace norm

std::optional<NormBelow> norm_below(const Backward& backward, size_t input) {
  auto* const gradient = backward.producer<norm::Gradient>(input);
  if (gradient == nullptr) return std::nullopt;
  const auto saved = [&](norm::Saved index) { return backward.saved_by_producer(input, index); };
  if (saved(norm::saved_residual).defined() && !saved(norm::saved_signs).defined()) return std::nullopt;
  return NormBelow{saved(norm::saved_x), saved(norm::saved_table), gradient->activated, saved(norm::saved_signs),
                   &gradient->sums};
}

}  // namespace tessera
