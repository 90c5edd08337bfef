#include <tessera/core/autograd.h>
#include <tessera/core/checkpoint.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/norm/batch_norm.h>
#include <tessera/ops/norm/batch_norm_kernels.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

using Gather = std::function<Tensor(const Tensor&)>;

enum Input { x_input, residual_input, weight_input, bias_input, slope_input };

Tensor dense_or_none(const Tensor& x) { return x.defined() ? x.channels_last() : x; }

/// Calls `body.operator()<T, Activated>()`.
void dispatch_passes(DType dtype, bool activated, const auto& body) {
  dispatch_floating(dtype, [&]<class T>() {
    activated ? body.template operator()<T, true>() : body.template operator()<T, false>();
  });
}

/// Runs a coefficient kernel, around the exchange between ranks if there is one.
void run_per_channel(Device device, auto coefficients, const Gather& gather) {
  const kernel::Rows channels{coefficients.channels, coefficients.parts};
  if (!gather) return kernel::for_each_row(device, channels, coefficients);
  const Tensor local = empty({1, channels.count, 3}, {DType::float64, device});
  coefficients.exchange = {.local = static_cast<kernel::Totals*>(local.raw())};
  kernel::for_each_row(device, channels, coefficients);
  const Tensor all = gather(local).contiguous();
  require_exactly("batch_norm", "what `gather` returns", all, {all.size(0), channels.count, 3}, local.options());
  coefficients.exchange = {.gathered = static_cast<const kernel::Totals*>(all.raw()), .ranks = all.size(0)};
  kernel::for_each_row(device, channels, coefficients);
}

Tensor make_table(const Tensor& x, const BatchNormTensors& tensors, const Tensor& slope,
                  const BatchNormOptions& options) {
  const auto cut = kernel::cut_columns(x.device(), row_count(x), x.size(1), {x.raw()});
  const int64_t parts = options.training ? cut.parts : 0;
  const Tensor partials = empty({2, cut.columns, parts}, wide_options(x));
  const Tensor table = empty({kernel::table_rows, cut.columns}, wide_options(x));
  dispatch_floating(x.dtype(), [&]<class T>() {
    using A = Wide<T>;
    const kernel::SumMoments<T> moments{x.data<T>(), partials.data<A>(), partials.data<A>() + cut.columns * parts};
    if (options.training && cut.rows > 0) kernel::for_each_column(x.device(), cut, moments);
    run_per_channel(
        x.device(),
        kernel::MakeTable<T>{moments, cut.rows, cut.columns, parts, options.training, options.momentum, options.eps,
                             tensors.weight.data<A>(), tensors.bias.data<A>(), slope.data<A>(),
                             tensors.running_mean.data<A>(), tensors.running_var.data<A>(), table.data<A>()},
        options.training ? options.gather : nullptr);
  });
  return table;
}

class Gradient {
 public:
  Gradient(bool training, bool activated, Gather gather)
      : training_(training), activated_(activated), gather_(std::move(gather)) {}

  void operator()(Backward& b) const {
    const Tensor dy = b.grad(0).channels_last();
    const Tensor shift_and_tilt = parameter_gradients(b, dy);
    if (b.needs(x_input) || (activated_ && b.needs(residual_input))) input_gradients(b, dy, shift_and_tilt);
    if (!activated_) b.give(residual_input, dy);
  }

 private:
  template <class T>
  static kernel::BackwardInputs<T> inputs(const Backward& b, const Tensor& dy) {
    return {b.saved(0).data<T>(), b.saved(1).data<T>(), dy.data<T>(), b.saved(2).data<Wide<T>>()};
  }

  Tensor parameter_gradients(Backward& b, const Tensor& dy) const {
    const auto cut =
        kernel::cut_columns(dy.device(), row_count(dy), dy.size(1), {b.saved(0).raw(), b.saved(1).raw(), dy.raw()});
    const Tensor partials = empty({3, cut.columns, cut.parts}, wide_options(dy));
    const Tensor shift_and_tilt = empty({2, cut.columns}, wide_options(dy));
    dispatch_passes(dy.dtype(), activated_, [&]<class T, bool Activated>() {
      using A = Wide<T>;
      const auto part = [&](int index) { return partials.data<A>() + index * cut.columns * cut.parts; };
      kernel::for_each_column(dy.device(), cut,
                              kernel::SumGradients<T, Activated>{inputs<T>(b, dy), part(0), part(1), part(2)});
      kernel::FinishGradients<A> finish{part(0),
                                        part(1),
                                        Activated ? part(2) : nullptr,
                                        cut.rows,
                                        cut.columns,
                                        cut.parts,
                                        training_,
                                        b.saved(2).data<A>(),
                                        shift_and_tilt.data<A>()};
      for (int i = 0; i < 3; ++i) {
        const Destination destination = b.destination(weight_input + i);
        finish.gradients[i] = destination.tensor.data<A>();
        finish.add[i] = destination.add;
      }
      run_per_channel(dy.device(), finish, training_ ? gather_ : nullptr);
    });
    return shift_and_tilt;
  }

  void input_gradients(Backward& b, const Tensor& dy, const Tensor& shift_and_tilt) const {
    const Destination wanted = b.destination(x_input);
    const bool direct = wanted.wanted() && wanted.tensor.dtype() == dy.dtype() &&
                        same_layout(dy.shape(), wanted.tensor.strides(), dy.strides());
    const Destination dx = direct ? wanted : Destination{empty_channels_last(dy)};
    const Tensor dz = activated_ && b.needs(residual_input) ? empty_channels_last(dy) : Tensor{};
    const auto cut = kernel::cut_columns(dy.device(), row_count(dy), dy.size(1),
                                         {b.saved(0).raw(), b.saved(1).raw(), dy.raw(), dx.tensor.raw()});
    dispatch_passes(dy.dtype(), activated_, [&]<class T, bool Activated>() {
      kernel::for_each_column(dy.device(), cut,
                              kernel::InputGradient<T, Activated>{inputs<T>(b, dy), shift_and_tilt.data<Wide<T>>(),
                                                                  dx.tensor.data<T>(), dx.add, dz.data<T>()});
    });
    if (!direct) store(wanted, dx.tensor);
    if (dz.defined()) b.give(residual_input, dz);
  }

  bool training_;
  bool activated_;
  Gather gather_;
};

/// Without running statistics, evaluation takes mean 0 and variance 1.
Tensor normalise_and_activate(const Tensor& input, BatchNormTensors tensors, const BatchNormOptions& options) {
  const Tensor x = input.channels_last();
  const Tensor residual = dense_or_none(options.then.residual);
  const Tensor slope = dense_or_none(options.then.slope);
  tensors.weight = dense_or_none(tensors.weight);
  tensors.bias = dense_or_none(tensors.bias);
  const bool activated = options.then.relu || slope.defined();

  const Tensor table = make_table(x, tensors, slope, options);
  const Tensor y = empty_channels_last(x);
  const auto cut = kernel::cut_columns(x.device(), row_count(x), x.size(1), {x.raw(), residual.raw()});
  dispatch_passes(x.dtype(), activated, [&]<class T, bool Activated>() {
    kernel::for_each_column(
        x.device(), cut,
        kernel::ApplyTable<T, Activated>{x.data<T>(), residual.data<T>(), table.data<Wide<T>>(), y.data<T>()});
  });
  record({y}, {x, residual, tensors.weight, tensors.bias, slope}, {x, activated ? residual : Tensor{}, table},
         Gradient(options.training, activated, options.gather));
  return y;
}

}  // namespace

Tensor batch_norm(const Tensor& x, const BatchNormTensors& tensors, const BatchNormOptions& options) {
  if (tracing())
    return traced("batch_norm",
                  {x, tensors.weight, tensors.bias, tensors.running_mean, tensors.running_var, options.then.residual,
                   options.then.slope},
                  {{"training", options.training}, {"eps", options.eps}, {"relu", options.then.relu}},
                  [&] { return batch_norm(x, tensors, options); });
  require_channels("batch_norm", x);
  const auto check = [&](std::string_view name, const Tensor& tensor, bool needed = false) {
    if (needed || tensor.defined()) require_exactly("batch_norm", name, tensor, {x.size(1)}, wide_options(x));
  };
  const bool running = !options.training || tensors.running_mean.defined() || tensors.running_var.defined();
  check("the weight", tensors.weight);
  check("the bias", tensors.bias);
  check("the slope", options.then.slope);
  check("the running mean", tensors.running_mean, running);
  check("the running variance", tensors.running_var, running);
  require(!running || (tensors.running_mean.is_contiguous() && tensors.running_var.is_contiguous()),
          "batch_norm: the running statistics must be contiguous");
  if (options.then.residual.defined()) {
    require_exactly("batch_norm", "the residual", options.then.residual, x.shape(), x.options());
  }
  require(!options.then.relu || !options.then.slope.defined(), "batch_norm: takes `relu` or a slope, not both");
  require(options.eps >= 0 && 0 <= options.momentum && options.momentum <= 1,
          "batch_norm: eps {} cannot be negative, and momentum {} must lie in [0, 1]", options.eps, options.momentum);
  require(!options.training || options.gather || row_count(x) != 1,
          "batch_norm: training needs more than one value per channel, but got {}", x);

  if (options.training && recomputing()) return normalise_and_activate(x, {tensors.weight, tensors.bias}, options);
  const Tensor y = normalise_and_activate(x, tensors, options);
  if (options.training && running) {
    tensors.running_mean.mark_changed();
    tensors.running_var.mark_changed();
  }
  return y;
}

Tensor prelu(const Tensor& x, const Tensor& slope) {
  if (tracing()) return traced("prelu", {x, slope}, {}, [&] { return prelu(x, slope); });
  require_channels("prelu", x);
  const bool shared = slope.defined() && slope.shape() == Shape{1};
  require_exactly("prelu", "the slope", slope, {shared ? 1 : x.size(1)}, wide_options(x));
  return normalise_and_activate(x, {}, {.training = false, .eps = 0, .then = {.slope = expand(slope, {x.size(1)})}});
}

}  // namespace tessera
