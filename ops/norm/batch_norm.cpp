#include <tessera/core/checkpoint.h>
#include <tessera/core/deferred.h>
#include <tessera/core/trace.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/norm/batch_norm.h>
#include <tessera/ops/norm/neighbours.h>
#include <tessera/ops/norm/passes.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

using norm::plane_of;

struct PartialMoments : Remark {
  Tensor sums;
  int64_t rows = 0;
};

Tensor dense_or_none(const Tensor& x) { return x.defined() ? x.channels_last() : x; }

/// It is the same for all forward passes, so that the moments do not depend on which one takes them.
kernel::Columns cut_for(const Tensor& x, const Tensor& residual = {}) {
  return kernel::from_last_row(kernel::cut_columns(x.device(), row_count(x), x.size(1), {x.raw(), residual.raw()}));
}

Tensor sum_moments(const Tensor& x) {
  if (Tensor left = find_moments(x); left.defined()) return left;
  std::optional<NormPass> writer = take_norm_pass(x, {});
  const auto cut = cut_for(x);
  Tensor sums = empty({2, cut.columns, cut.parts}, wide_options(x));
  if (cut.rows == 0) return sums;
  if (writer) {
    writer->moments = sums;
    (*writer)();
    return sums;
  }
  dispatch_floating(x.dtype(), [&]<class T>() {
    using A = Wide<T>;
    kernel::for_each_column(x.device(), cut,
                            kernel::SumMoments<T>{x.data<T>(), plane_of<A>(sums, 0), plane_of<A>(sums, 1)});
  });
  return sums;
}

Tensor make_table(const Tensor& x, const BatchNormTensors& tensors, const Tensor& slope,
                  const BatchNormOptions& options) {
  const Tensor sums = options.training ? sum_moments(x) : Tensor{};
  const Tensor table = empty({kernel::table_rows, x.size(1)}, wide_options(x));
  dispatch_floating(x.dtype(), [&]<class T>() {
    using A = Wide<T>;
    const kernel::MomentSums<T> moments{x.data<T>(), plane_of<A>(sums, 0), plane_of<A>(sums, 1), plane_of<A>(sums, 2),
                                        plane_of<A>(sums, 3)};
    norm::run_per_channel(
        x.device(),
        kernel::MakeTable<T>{moments, row_count(x), x.size(1), options.training ? sums.size(2) : 0, options.training,
                             options.momentum, options.eps, tensors.weight.data<A>(), tensors.bias.data<A>(),
                             slope.data<A>(), tensors.running_mean.data<A>(), tensors.running_var.data<A>(),
                             table.data<A>()},
        options.training ? options.gather : nullptr);
  });
  return table;
}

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
  const auto cut = cut_for(x, residual);
  // A plain sum with a shortcut is how a block ends whose successor begins with a norm.
  const bool norm_follows = options.training && residual.defined() && !activated && cut.rows > 0;
  const bool fuses = cut.packed && x.dtype() == DType::bfloat16 && kernel::is_hopper(x.device()) &&
                     (options.then.relu || !residual.defined());
  const bool keeps_signs = fuses && residual.defined() && grad_enabled();
  const Tensor signs = keeps_signs ? empty({x.numel() / kernel::pack_width}, {DType::uint8, x.device()}) : Tensor{};
  const Tensor moments = norm_follows ? empty({2, cut.columns, cut.parts}, wide_options(x)) : Tensor{};
  const NormPass pass{x, residual, table, activated, y, signs, moments};
  fuses ? defer(x.device(), pass) : pass();
  if (norm_follows) leave_moments(y, moments);
  record({y}, {x, residual, tensors.weight, tensors.bias, slope}, {x, activated ? residual : Tensor{}, table, signs},
         norm::Gradient{options.training, activated, options.gather});
  return y;
}

}  // namespace

void NormPass::operator()() const {
  const auto cut = cut_for(x, residual);
  const auto apply = [&]<class T, kernel::Ride Along>() {
    using A = Wide<T>;
    kernel::for_each_column(x.device(), cut,
                            kernel::ApplyTable<T, Along>{x.data<T>(), residual.data<T>(), table.data<A>(), y.data<T>(),
                                                         signs.data<uint8_t>(), plane_of<A>(moments, 0),
                                                         plane_of<A>(moments, 1), kernel::evicts_inputs(x.numel())});
  };
  norm::dispatch_ride(x.dtype(), norm::ride_of(activated, moments.defined()), apply);
}

std::optional<NormPass> take_norm_pass(const Tensor& y, const Tensor& other) {
  std::optional<NormPass> pass = take_deferred<NormPass>(y.device());
  if (!pass) return std::nullopt;
  const auto* const begin = static_cast<const char*>(pass->y.raw());
  const bool is_result = y.raw() == begin && y.shape() == pass->y.shape() && y.strides() == pass->y.strides();
  if (is_result && (other.raw() < begin || other.raw() >= begin + y.nbytes())) return pass;
  (*pass)();
  return std::nullopt;
}

void leave_moments(const Tensor& x, const Tensor& sums) {
  const auto moments = std::make_shared<PartialMoments>();
  moments->sums = sums;
  moments->rows = row_count(x);
  x.leave_remark(moments);
}

Tensor find_moments(const Tensor& x) {
  const auto* const moments = dynamic_cast<const PartialMoments*>(x.remark());
  const bool same_matrix = moments != nullptr && moments->rows == row_count(x) && moments->sums.size(1) == x.size(1);
  return same_matrix ? moments->sums : Tensor{};
}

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
