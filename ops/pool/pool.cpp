#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/pool/kernels.h>
#include <tessera/ops/pool/pool.h>
#include <tessera/ops/reduce/reduce.h>

namespace tessera {
namespace {

/// Places within an image are 32-bit, which a GPU divides much faster. This leaves room for a window beyond them.
constexpr int64_t most_pixels = int64_t{1} << 29;

void require_images(std::string_view operation, const Tensor& x) {
  require_floating(operation, x);
  require_rank(operation, "the input", x, 4);
}

kernel::PoolAxis lay_out(std::string_view operation, const Tensor& x, const PoolOptions& options, int side) {
  const int64_t inputs = x.size(2 + side);
  const int64_t window = options.window[side];
  const int64_t stride = options.stride[side];
  const int64_t padding = options.padding[side];
  require(0 < window && window <= most_pixels && 0 < stride && stride <= most_pixels,
          "{}: the window {} and the stride {} must lie in [1, {}]", operation, window, stride, most_pixels);
  require(0 <= padding && padding <= window / 2,
          "{}: the padding is {}, but must lie between 0 and half the window, {}", operation, padding, window);
  require(inputs > 0 && window <= inputs + 2 * padding, "{}: a window of {} does not fit in the padded images {}",
          operation, window, x);
  const int64_t outputs = (inputs + 2 * padding - window) / stride + 1;
  return {int(inputs), int(outputs), int(window), kernel::Divisor(stride), int(padding)};
}

/// Runs a kernel that fills the rows of `to` from those of `from`.
template <template <class, bool, class> class Kernel, bool Maximum>
void gather(const kernel::PoolWindows& windows, const Tensor& from, const Tensor& to, const Tensor& winners) {
  const auto cut = kernel::cut_columns(to.device(), row_count(to), to.size(1), {from.raw()});
  dispatch_floating(to.dtype(), [&]<class T>() {
    const auto run = [&]<class Mark>(Mark* marks) {
      kernel::for_each_column(to.device(), kernel::in_short_parts(to.device(), cut),
                              Kernel<T, Maximum, Mark>{windows, from.data<T>(), to.data<T>(), marks});
    };
    if constexpr (Maximum) {
      if (winners.defined() && winners.dtype() == DType::int32) return run(winners.data<int32_t>());
    }
    run(winners.data<uint8_t>());
  });
}

template <bool Maximum>
Tensor pool(std::string_view operation, const Tensor& x, const PoolOptions& options) {
  if (tracing())
    return traced(operation, {x},
                  {{"window", options.window}, {"stride", options.stride}, {"padding", options.padding}},
                  [&] { return pool<Maximum>(operation, x, options); });
  require_images(operation, x);
  require(x.size(2) * x.size(3) <= most_pixels, "{}: takes images of up to {} pixels, but got {}", operation,
          most_pixels, x);
  const kernel::PoolWindows windows{lay_out(operation, x, options, 0), lay_out(operation, x, options, 1)};
  const Tensor y =
      empty_channels_last({x.size(0), x.size(1), windows.down.outputs, windows.across.outputs}, x.options());
  const bool small = std::max(options.window[0], options.window[1]) <= kernel::PoolWindows::small_window;
  const Tensor winners =
      Maximum && any_requires_grad({x}) ? empty_like(y, small ? DType::uint8 : DType::int32) : Tensor{};
  gather<kernel::Pool, Maximum>(windows, x.detach().channels_last(), y, winners);
  record({y}, {x}, {winners}, [windows, shape = x.shape()](Backward& b) {
    const Tensor dx = empty_channels_last(shape, b.grad(0).options());
    gather<kernel::PoolGradient, Maximum>(windows, b.grad(0).channels_last(), dx, b.saved(0));
    b.give(0, dx);
  });
  return y;
}

}  // namespace

Tensor max_pool2d(const Tensor& x, const PoolOptions& options) { return pool<true>("max_pool2d", x, options); }
Tensor avg_pool2d(const Tensor& x, const PoolOptions& options) { return pool<false>("avg_pool2d", x, options); }

Tensor global_avg_pool2d(const Tensor& x) {
  require_images("global_avg_pool2d", x);
  return mean(x, {2, 3});
}

}  // namespace tessera
