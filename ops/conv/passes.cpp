#include <tessera/core/kernel/launch.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/conv/hopper_kernels.h>
#include <tessera/ops/conv/passes.h>
#include <tessera/ops/norm/neighbours.h>
#include <tessera/ops/rows.h>

namespace tessera::conv {
namespace {

using kernel::ConvPass;

/// The three tensors as the kernels take them.
class Pass {
 public:
  /// The tensor that `pass` names has `shape`. If its own argument is defined, it is where that goes.
  Pass(ConvPass pass, const Shape& shape, std::array<Tensor, 3> tensors, const ConvOptions& options)
      : tensors_(std::move(tensors)), given_((tensors_[0].defined() ? tensors_[0] : tensors_[1]).options()) {
    const NoGrad no_grad;
    const DType dtype = given_.device.is_cuda() ? given_.dtype : wide(given_.dtype);  // OpenBLAS has no bfloat16
    for (Tensor& tensor : tensors_)
      tensor = tensor.defined() ? aligned(tensor.to(dtype).channels_last())
                                : empty_channels_last(shape, {dtype, given_.device});
    const auto& [x, w, y] = tensors_;
    const auto sides = [](const Tensor& of) { return std::array{of.size(2), of.size(3)}; };
    conv_ = {pass,           dtype,           x.size(0),        x.size(1), w.size(0), sides(x), sides(w),      sides(y),
             options.stride, options.padding, options.dilation, x.raw(),   w.raw(),   y.raw(),  options.groups};
  }

  const Tensor& result() const {
    return tensors_[conv_.pass == ConvPass::output ? 2 : conv_.pass == ConvPass::input_gradient ? 0 : 1];
  }

  Tensor run() const {
    if (is_empty()) {
      result().fill(0);
    } else if (!given_.device.is_cuda()) {
      conv_.groups == 1 ? kernel::convolve_on_cpu(conv_) : kernel::convolve_groups_on_cpu(conv_);
    } else if constexpr (kernel::with_cuda) {
      kernel::convolve_on_cuda(given_.device, conv_);
    }
    return result().to(given_.dtype);
  }

  bool suits_hopper() const {
    if constexpr (kernel::with_cuda) return !is_empty() && kernel::suits_hopper(given_.device, conv_);
    return false;
  }

  /// Runs our own kernel if that is the faster, and then returns its `planes` of sums.
  std::optional<Tensor> try_on_hopper(kernel::ConvEpilogue epilogue, int64_t planes, std::string extras,
                                      int passes_saved) const {
    if constexpr (kernel::with_cuda) {
      const Device device = given_.device;
      Tensor sums;
      if (planes > 0)
        sums = empty({planes, result().size(1), kernel::hopper_conv_parts(device, conv_)}, wide_options(result()));
      epilogue.sums = sums.data<float>();
      const kernel::Rival rival{std::move(extras), passes_saved, [&](const kernel::Convolution& conv) {
                                  kernel::convolve_on_hopper(device, conv, epilogue);
                                }};
      if (!kernel::prefers_rival(device, conv_, rival)) return std::nullopt;
      rival.run(conv_);
      return sums;
    }
    return std::nullopt;
  }

 private:
  bool is_empty() const { return tensors_[0].numel() == 0 || tensors_[1].numel() == 0; }

  std::array<Tensor, 3> tensors_;
  TensorOptions given_;
  kernel::Convolution conv_{};
};

bool can_write_to(const Tensor& gradient) {
  return kernel::is_aligned(gradient.raw()) &&
         same_layout(gradient.shape(), gradient.strides(), channels_last_strides(gradient.shape()));
}

/// Says whether it has completed `dx`, which is the pass's result.
bool complete_on_hopper(const Pass& pass, const Destination& dx, std::optional<NormBelow> below) {
  if (below && !kernel::is_aligned(below->x.raw())) below.reset();
  kernel::ConvEpilogue epilogue{.add = dx.add};
  std::string extras = dx.add ? "a sum" : "no sum";
  int passes_saved = dx.add ? 3 : 0;
  if (below) {
    epilogue.norm_input = below->x.data<bfloat16>();
    epilogue.table = below->table.data<float>();
    epilogue.activated = below->activated;
    epilogue.signs = below->signs.data<uint8_t>();
    extras += below->signs.defined() ? " and a residual norm" : " and a norm";
    passes_saved += below->signs.defined() ? 5 : 2;  // the norm then neither reads its residual nor writes its gradient
  }
  const std::optional<Tensor> sums = pass.try_on_hopper(epilogue, below ? 3 : 0, extras, passes_saved);
  if (sums && below) *below->sums = *sums;
  if (sums) dx.tensor.mark_changed();
  return sums.has_value();
}

}  // namespace

Tensor output(const Tensor& x, const Tensor& weight, const Shape& shape, const ConvOptions& options) {
  const Pass pass(ConvPass::output, shape, {x, weight, {}}, options);
  if (!pass.suits_hopper()) return pass.run();
  // In training a batch norm nearly always follows, and its moments cost next to nothing here.
  const bool trains = grad_enabled();
  const std::optional<Tensor> sums =
      pass.try_on_hopper({}, trains ? 4 : 0, trains ? "moments" : "nothing", trains ? 1 : 0);
  if (!sums) return pass.run();
  if (trains) leave_moments(pass.result(), *sums);
  return pass.result();
}

void give_input_gradient(Backward& backward, const Shape& shape, const Tensor& weight, const Tensor& dy,
                         const ConvOptions& options) {
  if (!backward.needs(0)) return;
  const auto pass_to = [&](const Tensor& dx) {
    return Pass(ConvPass::input_gradient, shape, {dx, weight, dy}, options);
  };
  if (!dy.device().is_cuda()) return backward.give(0, pass_to({}).run());
  const Destination dx = backward.destination(0);
  const bool direct = dx.tensor.dtype() == dy.dtype() && can_write_to(dx.tensor);
  if (direct) {
    const Pass pass = pass_to(dx.tensor);
    if (pass.suits_hopper() && complete_on_hopper(pass, dx, norm_below(backward, 0))) return;
    if (!dx.add) return pass.run().mark_changed();
  }
  store(dx, pass_to({}).run());
}

Tensor filter_gradient(const Tensor& x, const Shape& shape, const Tensor& dy, const ConvOptions& options) {
  return Pass(ConvPass::filter_gradient, shape, {x, {}, dy}, options).run();
}

}  // namespace tessera::conv
