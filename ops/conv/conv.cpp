#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/conv/passes.h>
#include <tessera/ops/conv/unfold_kernels.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

constexpr int64_t tensor_core_channels = 8;

int64_t padded_channels(int64_t channels) { return kernel::round_up(channels, tensor_core_channels); }

/// Appends channels of zeros.
Tensor pad_channels(const Tensor& x, int64_t channels) {
  const Tensor y = empty_channels_last({x.size(0), channels, x.size(2), x.size(3)}, x.options());
  y.fill(0);
  const int64_t own = x.size(1);
  store({slice(y, 1, 0, own)}, x);
  record({y}, {x}, {}, [own](Backward& b) { b.give(0, slice(b.grad(0), 1, 0, own)); });
  return y;
}

/// cuDNN is several times slower on the few channels of an image than on their windows laid side by side.
bool suits_unfolding(const Tensor& x, const Tensor& weight, const Shape& shape, const ConvOptions& options) {
  const int64_t row = padded_channels(weight.size(1) * weight.size(2) * weight.size(3));
  const int64_t values = shape[0] * shape[2] * shape[3] * row;
  const bool overlaps_little = values <= 16 * x.numel();
  return x.size(1) < tensor_core_channels && !any_requires_grad({x}) &&
         options.dilation == std::array<int64_t, 2>{1, 1} && 0 < values && values < int64_t{1} << 34 &&
         x.numel() / x.size(0) < 1 << 30 && overlaps_little;
}

Tensor convolve_unfolded(const Tensor& x, const Tensor& weight, const Shape& shape, const ConvOptions& options) {
  const Tensor filters = reshape(permute(weight, {0, 2, 3, 1}), {weight.size(0), -1, 1, 1});
  const int64_t width = padded_channels(filters.size(1));
  const Tensor images = x.detach().channels_last();
  const Tensor rows = empty_channels_last({shape[0], width, shape[2], shape[3]}, x.options());
  const auto pair = [](int64_t down, int64_t across) {
    return std::array{static_cast<int>(down), static_cast<int>(across)};
  };
  kernel::for_each_index(
      x.device(), rows.numel() / kernel::pack_width,
      kernel::Unfold{images.data<bfloat16>(), rows.data<bfloat16>(), static_cast<int>(x.size(1)),
                     kernel::Divisor(width / kernel::pack_width), kernel::Divisor(weight.size(3) * x.size(1)),
                     kernel::Divisor(shape[2]), kernel::Divisor(shape[3]), static_cast<int>(weight.size(2)),
                     pair(x.size(2), x.size(3)), pair(options.stride[0], options.stride[1]),
                     pair(options.padding[0], options.padding[1])});
  return conv2d(rows, width > filters.size(1) ? pad_channels(filters, width) : filters);
}

/// Filters that see all channels, with zeros outside their groups.
Tensor without_groups(const Tensor& weight, int64_t groups) {
  const Tensor group_of_filter =
      flatten(expand(unsqueeze(arange(groups, weight.device()), 1), {groups, weight.size(0) / groups}));
  const Tensor own = reshape(unsqueeze(group_of_filter, 1) == arange(groups, weight.device()), {-1, 1, 1, groups, 1});
  const Tensor spread = where(own, unsqueeze(permute(weight, {0, 2, 3, 1}), 3), 0);
  return permute(flatten(spread, 3), {0, 3, 1, 2});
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

  if (x.device().is_cuda() && x.dtype() == DType::bfloat16) {
    if (groups == 1 && x.size(1) % tensor_core_channels != 0) {
      if (suits_unfolding(x, weight, shape, options)) return convolve_unfolded(x, weight, shape, options);
      return conv2d(pad_channels(x, padded_channels(x.size(1))), pad_channels(weight, padded_channels(x.size(1))),
                    options);
    }
    // For groups of two or three channels cuDNN pads every tensor, which takes longer than multiplying by zeros.
    if (groups > 1 && 1 < weight.size(1) && weight.size(1) < 4 && x.size(1) <= 256)
      return conv2d(x, without_groups(weight, groups), {options.stride, options.padding, options.dilation});
  }

  const Tensor images = x.channels_last();
  const Tensor y = conv::output(images, weight, shape, options);
  record({y}, {x, weight}, {images, weight}, [options](Backward& b) {
    const Tensor& input = b.saved(0);
    const Tensor dy = b.grad(0).channels_last();
    conv::give_input_gradient(b, input.shape(), b.saved(1), dy, options);
    b.beside(1, [input, dy, options](const Destination& to) { conv::store_filter_gradient(to, input, dy, options); });
  });
  return y;
}

}  // namespace tessera
