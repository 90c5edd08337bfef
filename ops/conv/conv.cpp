#include <tessera/core/autograd.h>
#include <tessera/core/trace.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/conv/conv.h>
#include <tessera/ops/conv/kernels.h>
#include <tessera/ops/rows.h>

namespace tessera {
namespace {

using kernel::ConvPass;

constexpr int64_t tensor_core_channels = 8;

/// Computes the tensor that `pass` names, of `shape`, from the other two. Its own argument is undefined.
Tensor convolve(ConvPass pass, const Shape& shape, std::array<Tensor, 3> tensors, const ConvOptions& options) {
  const NoGrad no_grad;
  auto& [x, w, y] = tensors;
  Tensor& result = pass == ConvPass::output ? y : pass == ConvPass::input_gradient ? x : w;
  const TensorOptions given = (x.defined() ? x : w).options();
  const DType dtype = given.device.is_cuda() ? given.dtype : wide(given.dtype);  // OpenBLAS has no bfloat16
  for (Tensor& tensor : tensors) {
    tensor = tensor.defined() ? aligned(tensor.to(dtype).channels_last())
                              : empty_channels_last(shape, {dtype, given.device});
  }

  const auto sides = [](const Tensor& of) { return std::array{of.size(2), of.size(3)}; };
  kernel::Convolution conv{pass,     dtype,          x.size(0),       x.size(1),        w.size(0), sides(x), sides(w),
                           sides(y), options.stride, options.padding, options.dilation, x.raw(),   w.raw(),  y.raw()};
  conv.groups = options.groups;
  if (x.numel() == 0 || w.numel() == 0) {
    result.fill(0);
  } else if (!given.device.is_cuda()) {
    conv.groups == 1 ? kernel::convolve_on_cpu(conv) : kernel::convolve_groups_on_cpu(conv);
  } else if constexpr (TESSERA_WITH_CUDA) {
    kernel::convolve_on_cuda(given.device, conv);
  }
  return result.to(given.dtype);
}

/// Appends channels of zeros.
Tensor pad_channels(const Tensor& x, int64_t channels) {
  const Tensor y = empty_channels_last({x.size(0), channels, x.size(2), x.size(3)}, x.options());
  y.fill(0);
  const int64_t own = x.size(1);
  store({slice(y, 1, 0, own)}, x);
  record({y}, {x}, {}, [own](Backward& b) { b.give(0, slice(b.grad(0), 1, 0, own)); });
  return y;
}

Shape output_shape(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  Shape shape{x.size(0), weight.size(0)};
  for (const int side : {0, 1}) {
    require(options.stride[side] > 0 && options.dilation[side] > 0 && options.padding[side] >= 0,
            "conv2d: stride {} and dilation {} must be positive, and padding {} not negative", options.stride[side],
            options.dilation[side], options.padding[side]);
    const int64_t reach = (weight.size(2 + side) - 1) * options.dilation[side] + 1;
    const int64_t padded = x.size(2 + side) + 2 * options.padding[side];
    require(0 < reach && reach <= padded, "conv2d: the filters {} do not fit in the padded images {}", weight, x);
    shape.push_back((padded - reach) / options.stride[side] + 1);
  }
  return shape;
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  if (tracing())
    return traced("conv2d", {x, weight},
                  {{"stride", options.stride},
                   {"padding", options.padding},
                   {"dilation", options.dilation},
                   {"groups", options.groups}},
                  [&] { return conv2d(x, weight, options); });
  require_floating("conv2d", x);
  require_alike("conv2d", x, weight);
  require_rank("conv2d", "the input", x, 4);
  require_rank("conv2d", "the weight", weight, 4);
  const int64_t groups = options.groups;
  require(groups > 0 && x.size(1) % groups == 0 && weight.size(0) % groups == 0,
          "conv2d: the channels of the images {} and the filters {} do not divide into {} groups", x, weight, groups);
  require(x.size(1) / groups == weight.size(1), "conv2d: the images {} and the filters {} need equally many channels{}",
          x, weight, groups > 1 ? " in a group" : "");
  const Shape shape = output_shape(x, weight, options);

  if (const int64_t odd = x.size(1) % tensor_core_channels;
      odd != 0 && groups == 1 && x.device().is_cuda() && x.dtype() == DType::bfloat16) {
    const int64_t channels = x.size(1) - odd + tensor_core_channels;
    return conv2d(pad_channels(x, channels), pad_channels(weight, channels), options);
  }

  const Tensor images = x.channels_last();
  const Tensor y = convolve(ConvPass::output, shape, {images, weight, {}}, options);
  record({y}, {x, weight}, {images, weight}, [options](Backward& b) {
    const Tensor& input = b.saved(0);
    const Tensor& filters = b.saved(1);
    const Tensor dy = b.grad(0).channels_last();
    if (b.needs(0)) b.give(0, convolve(ConvPass::input_gradient, input.shape(), {Tensor{}, filters, dy}, options));
    b.beside(1, [input, dy, options](const Destination& to) {
      store(to, convolve(ConvPass::filter_gradient, to.tensor.shape(), {input, {}, dy}, options));
    });
  });
  return y;
}

}  // namespace tessera
