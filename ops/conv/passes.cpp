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

namespace {

bool subsamples(const Shape& images, const Tensor& weight, const ConvOptions& options) {
  const int64_t pixels = images[0] * images[2] * images[3];
  return weight.size(2) * weight.size(3) == 1 && options.stride == std::array<int64_t, 2>{2, 2} &&
         options.padding == std::array<int64_t, 2>{0, 0} && images[2] % 2 == 0 && images[3] % 2 == 0 && 0 < pixels &&
         pixels < 1 << 30;
}

Tensor dense_input_gradient(const Shape& shape, const Tensor& weight, const Tensor& dy, const ConvOptions& options) {
  const Pass pass(ConvPass::input_gradient, shape, {Tensor{}, weight, dy}, options);
  if constexpr (kernel::with_cuda) {
    if (own_input_gradient(pass, {})) return pass.result();
  }
  return pass.run();
}

}  // namespace

void give_input_gradient(Backward& backward, const Shape& shape, const Tensor& weight, const Tensor& dy,
                         const ConvOptions& options) {
  if (!backward.needs(0)) return;
  if (subsamples(shape, weight, options) && backward.has_other_terms(0)) {
    return backward.postpone(
        0, std::make_shared<SubsampledGradient>(dense_input_gradient({shape[0], shape[1], dy.size(2), dy.size(3)},
                                                                     weight, dy, {.groups = options.groups})));
  }
  if (!dy.device().is_cuda()) return backward.give(0, dense_input_gradient(shape, weight, dy, options));
  const auto subsampled = backward.take_postponed<SubsampledGradient>(0);
  const Destination dx = backward.destination(0);
  const bool direct = dx.tensor.dtype() == dy.dtype() && can_write_to(dx.tensor);
  const Pass pass(ConvPass::input_gradient, shape, {direct ? dx.tensor : Tensor{}, weight, dy}, options);
  if constexpr (kernel::with_cuda) {
    if (direct && own_input_gradient(pass, {dx.add, subsampled.get(), &backward})) return;
  }
  if (direct && !dx.add) {
    pass.run().mark_changed();
  } else {
    store(dx, direct ? Pass(ConvPass::input_gradient, shape, {Tensor{}, weight, dy}, options).run() : pass.run());
  }
  if (subsampled) subsampled->materialize({dx.tensor, /*add=*/true});
}

void store_filter_gradient(const Destination& to, const Tensor& x, const Tensor& dy, const ConvOptions& options) {
  const Pass pass(ConvPass::filter_gradient, to.tensor.shape(), {x, {}, dy}, options);
  if constexpr (kernel::with_cuda) {
    if (own_filter_gradient(pass, to)) return;
  }
  store(to, pass.run());
}

}  // namespace tessera::conv
