#include <algorithm>

#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/discounted/discounted.h>
#include <tessera/ops/discounted/strided_kernels.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

enum class Side { left, right };

Side opposite(Side side) { return side == Side::left ? Side::right : Side::left; }
std::string_view name_of(Side side) {
  return side == Side::left ? "discounted_cumsum_left" : "discounted_cumsum_right";
}

/// `tensor` if it is defined, else `number`.
struct Gamma {
  double number = 0;
  Tensor tensor;
};

/// Contiguous, and aligned on a GPU, whose kernel alone reads packs. It may be undefined.
Tensor readable(const Tensor& x) { return x.defined() && !x.device().is_cuda() ? x.contiguous() : aligned_rows(x); }

/// Moves `axis` to the end, and back. A rotation, unlike a swap of two axes, leaves the rows in the order of their
/// gammas.
struct Rotation {
  Rotation(const Shape& shape, int64_t axis)
      : there(every_axis(shape)), back(there), inner(element_count({shape.begin() + axis + 1, shape.end()})) {
    std::rotate(there.begin() + axis, there.begin() + axis + 1, there.end());
    std::rotate(back.begin() + axis, back.end() - 1, back.end());
  }

  Axes there;
  Axes back;
  int64_t inner;  ///< The elements after the axis.
};

template <class T>
void scan_strided(Device device, const kernel::Scan<T>& work, int64_t inner) {
  constexpr int64_t batch = kernel::StridedScan<T, true>::batch;
  constexpr int64_t enough_threads = 1 << 14;
  const int64_t wanted = work.rows >= enough_threads ? 1 : std::min<int64_t>(4 * enough_threads / work.rows, 256);
  const int64_t chunk_length = kernel::divide_up(work.length, wanted * batch) * batch;
  const int64_t chunks = kernel::divide_up(work.length, chunk_length);
  const Tensor room = empty({chunks - 1, work.rows, 2}, {DType::float64, device});
  auto* const stretches = static_cast<kernel::Stretch*>(room.raw());
  kernel::for_each_index(device, (chunks - 1) * work.rows,
                         kernel::StridedScan<T, true>{work, inner, chunk_length, stretches});
  kernel::for_each_index(device, chunks * work.rows,
                         kernel::StridedScan<T, false>{work, inner, chunk_length, stretches});
}

/// The sums along the last axis of the rotated `x`, outside autograd.
Tensor scan(const Tensor& x, const Gamma& gamma, const Tensor& done, Side side, const Rotation& rotation) {
  const NoGrad no_grad;
  if (x.numel() == 0) return empty(x.shape(), x.options());
  const bool strided = x.device().is_cuda() && rotation.inner >= 16 && !x.is_contiguous();
  const auto laid_out = [&](const Tensor& rotated) {
    return strided && rotated.defined() ? permute(rotated, rotation.back).contiguous() : readable(rotated);
  };
  const Tensor terms = laid_out(x);
  const Tensor cuts = laid_out(done);
  const Tensor y = empty(terms.shape(), x.options());
  const Tensor gammas = gamma.tensor.defined() ? gamma.tensor.to(DType::float64).contiguous() : Tensor{};
  dispatch_floating(x.dtype(), [&]<class T>() {
    const kernel::Scan<T> work{.y = y.data<T>(),
                               .x = terms.data<T>(),
                               .done = cuts.data<bool>(),
                               .gammas = gammas.data<double>(),
                               .gamma_per_row = gammas.defined() && gammas.numel() > 1,
                               .gamma = gamma.number,
                               .rows = x.numel() / x.size(-1),
                               .length = x.size(-1),
                               .from_right = side == Side::right};
    if (!x.device().is_cuda()) return kernel::scan_on_cpu(work);
    if constexpr (kernel::with_cuda) {
      if (strided) return scan_strided(x.device(), work, rotation.inner);
      const Tensor scratch = empty({kernel::scan_scratch_words(work)}, {DType::int64, x.device()});
      kernel::scan_on_cuda(x.device(), work, scratch.data<int64_t>());
    }
  });
  return strided ? permute(y, rotation.there) : y;
}

/// The positions that a carry enters in a scan from `side`. Those of the opposite side are where each one comes from.
Tensor receivers(const Tensor& x, Side side) {
  return side == Side::right ? slice(x, -1, 0, -1) : slice(x, -1, 1, x.size(-1));
}

/// The same cuts for the opposite scan, which meets each of them one step further on.
Tensor mirrored_cuts(const Tensor& done, Side side) {
  if (!done.defined()) return done;
  const Tensor shifted = zeros_like(done);
  receivers(shifted, opposite(side)).copy_from(receivers(done, side));
  return shifted;
}

/// Sums, over the carries that are not cut, the value carried times the gradient of the position that it enters.
Tensor gamma_gradient(const Tensor& dx, const Tensor& y, const Tensor& done, Side side, const Shape& shape) {
  const DType dtype = wide(y.dtype());
  Tensor terms = receivers(dx, side).to(dtype) * receivers(y, opposite(side)).to(dtype);
  if (done.defined()) terms = where(receivers(done, side), 0, terms);
  return reshape(element_count(shape) == 1 ? sum(terms) : sum(terms, {-1}), shape);
}

Tensor along_last_axis(const Tensor& x, const Gamma& gamma, const Tensor& done, Side side, const Rotation& rotation) {
  const Tensor y = scan(x, gamma, done, side, rotation);
  const Tensor kept = gamma.tensor.requires_grad() ? y : Tensor{};
  record({y}, {x, gamma.tensor}, {gamma.tensor, done, kept}, [number = gamma.number, side, rotation](Backward& b) {
    const Tensor dx = scan(b.grad(0), {number, b.saved(0)}, mirrored_cuts(b.saved(1), side), opposite(side), rotation);
    if (b.needs(1)) b.give(1, gamma_gradient(dx, b.saved(2), b.saved(1), side, b.saved(0).shape()));
    b.give(0, dx);
  });
  return y;
}

void check_gamma(std::string_view name, const Gamma& gamma, const Tensor& x, int64_t axis) {
  require(0 <= gamma.number && gamma.number <= 1, "{}: gamma is {}, but must lie in [0, 1]", name, gamma.number);
  const Tensor& values = gamma.tensor;
  if (!values.defined()) return;
  Shape rows = x.shape();
  rows.erase(rows.begin() + axis);
  require(
      is_floating(values.dtype()) && values.device() == x.device() && (values.numel() == 1 || values.shape() == rows),
      "{}: gamma must be floating, on {}, and hold one value or the shape {} of the rows, but is {}", name, x.device(),
      rows, values);
}

Tensor broadcast_done(std::string_view name, const Tensor& done, const Tensor& x) {
  if (!done.defined()) return done;
  require(done.dtype() == DType::boolean && done.device() == x.device(), "{}: done must be {} on {}, but is {}", name,
          DType::boolean, x.device(), done);
  return done.as_strided(x.shape(), broadcast_strides(name, done.shape(), done.strides(), x.shape()));
}

Tensor discounted_cumsum(const Tensor& x, const Gamma& gamma, const DiscountOptions& options, Side side) {
  const std::string_view name = name_of(side);
  require_floating(name, x);
  const int64_t axis = resolve_axis(name, options.axis, x.shape());
  check_gamma(name, gamma, x, axis);
  const Tensor done = broadcast_done(name, options.done, x);
  const Rotation rotation(x.shape(), axis);
  if (axis == x.rank() - 1) return along_last_axis(x, gamma, done, side, rotation);
  const Tensor cuts = done.defined() ? permute(done, rotation.there) : done;
  return permute(along_last_axis(permute(x, rotation.there), gamma, cuts, side, rotation), rotation.back);
}

Gamma given(const Tensor& gamma, Side side) {
  require(gamma.defined(), "{}: gamma is an undefined tensor", name_of(side));
  return {.tensor = gamma};
}

}  // namespace

Tensor discounted_cumsum_right(const Tensor& x, double gamma, const DiscountOptions& options) {
  return discounted_cumsum(x, {gamma}, options, Side::right);
}

Tensor discounted_cumsum_left(const Tensor& x, double gamma, const DiscountOptions& options) {
  return discounted_cumsum(x, {gamma}, options, Side::left);
}

Tensor discounted_cumsum_right(const Tensor& x, const Tensor& gamma, const DiscountOptions& options) {
  return discounted_cumsum(x, given(gamma, Side::right), options, Side::right);
}

Tensor discounted_cumsum_left(const Tensor& x, const Tensor& gamma, const DiscountOptions& options) {
  return discounted_cumsum(x, given(gamma, Side::left), options, Side::left);
}

}  // namespace tessera
