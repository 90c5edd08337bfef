#include <tessera/core/kernel/launch.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/conv/pass.h>
#include <tessera/ops/conv/passes.h>
#include <tessera/ops/rows.h>

namespace tessera::conv {

using kernel::ConvPass;

Pass::Pass(ConvPass pass, const Shape& shape, std::array<Tensor, 3> tensors, const ConvOptions& options)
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

const Tensor& Pass::result() const {
  return tensors_[conv_.pass == ConvPass::output ? 2 : conv_.pass == ConvPass::input_gradient ? 0 : 1];
}

Tensor Pass::run() const {
  if (is_empty()) {
    result().fill(0);
  } else if (!given_.device.is_cuda()) {
    conv_.groups == 1 ? kernel::convolve_on_cpu(conv_) : kernel::convolve_groups_on_cpu(conv_);
  } else if constexpr (kernel::with_cuda) {
    kernel::convolve_on_cuda(given_.device, conv_);
  }
  return result().to(given_.dtype);
}

bool can_write_to(const Tensor& gradient) {
  return kernel::is_aligned(gradient.raw()) &&
         same_layout(gradient.shape(), gradient.strides(), channels_last_strides(gradient.shape()));
}

Tensor output(const Tensor& x, const Tensor& weight, const Shape& shape, const ConvOptions& options) {
  const std::optional<NormPass> norm = take_norm_pass(x, weight);
  try {
    const Pass pass(ConvPass::output, shape, {x, weight, {}}, options);
    if constexpr (kernel::with_cuda) {
      if (own_output(pass, norm)) return pass.result();
    }
    if (norm) (*norm)();
    return pass.run();
  } catch (const OutOfMemory&) {
    if (norm) (*norm)();  // for a caller that goes on
    throw;
  }
}

void give_input_gradient(Backward& backward, const Shape& shape, const Tensor& weight, const Tensor& dy,
                         const ConvOptions& options) {
  if (!backward.needs(0)) return;
  const auto pass_to = [&](const Tensor& dx) {
    return Pass(ConvPass::input_gradient, shape, {dx, weight, dy}, options);
  };
  if (!dy.device().is_cuda()) return backward.give(0, pass_to({}).run());
  const Destination dx = backward.destination(0);
  if (dx.tensor.dtype() == dy.dtype() && can_write_to(dx.tensor)) {
    const Pass pass = pass_to(dx.tensor);
    if constexpr (kernel::with_cuda) {
      if (own_input_gradient(pass, backward, dx.add)) return;
    }
    if (!dx.add) return pass.run().mark_changed();
  }
  store(dx, pass_to({}).run());
}

void store_filter_gradient(const Destination& to, const Tensor& x, const Tensor& dy, const ConvOptions& options) {
  const Pass pass(ConvPass::filter_gradient, to.tensor.shape(), {x, {}, dy}, options);
  if constexpr (kernel::with_cuda) {
    if (own_filter_gradient(pass, to)) return;
  }
  store(to, pass.run());
}

}  // namespace tessera::conv
