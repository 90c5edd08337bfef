#include <limits>
#include <utility>

#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/reduce/kernels.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/reduce/row_sum.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

template <class Combine, class T>
constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if (std::is_same_v<Combine, kernel::Add>) return 0;
  if (std::is_same_v<Combine, kernel::Smaller>) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
}

/// Reduces `x` to `kept`, which is its shape with some sizes set to 1, in the type that totals are held in.
template <class Combine>
Tensor reduce(const Tensor& x, const Shape& kept) {
  Shape reduced = x.shape();
  for (size_t axis = 0; axis < kept.size(); ++axis) reduced[axis] = kept[axis] == 1 ? reduced[axis] : 1;
  const auto results = kernel::make_walk<2>(kept, {x.strides(), contiguous_strides(kept)});
  const auto terms = kernel::make_walk<1>(reduced, {x.strides()});
  const bool adjacent = results.count >= 8 && results.strides[0][0] < terms.strides[0][0];
  const bool of_matrix = adjacent && results.rank == 1 && terms.rank == 1 && results.strides[0][0] == 1 &&
                         results.strides[1][0] == 1 && terms.strides[0][0] == results.count;
  if (std::is_same_v<Combine, kernel::Add> && of_matrix && terms.count > 64 && x.device().is_cuda() &&
      is_floating(x.dtype()))
    return reshape(sum_of_rows(x.as_strided({terms.count, results.count}, {results.count, 1})), kept);
  const int64_t piece = adjacent ? 64 : 8192;
  const int64_t pieces = std::max<int64_t>(kernel::divide_up(terms.count, piece), 1);

  Tensor totals = dispatch(x.dtype(), [&]<class T>() {
    using Total = kernel::Total<T>;
    Tensor out = empty({pieces, results.count}, {dtype_of<Total>(), x.device()});
    kernel::for_each_row(
        x.device(), {pieces * results.count, std::min(piece, terms.count), adjacent},
        kernel::Reduce<T, Combine>{out.data<Total>(), x.data<T>(), results, terms, piece, identity<Combine, Total>()});
    return out;
  });
  if (pieces > 1) totals = reduce<Combine>(totals, {1, results.count});
  return reshape(totals, kept);
}

/// The shapes of one reduction.
struct Reduction {
  Reduction(std::string_view name, const Tensor& x, const Axes& axes, bool keepdim) : input(x.shape()), kept(input) {
    std::vector<bool> chosen(input.size());
    for (const int64_t given : axes) {
      const int64_t axis = resolve_axis(name, given, input);
      require(!chosen[axis], "{}: the axes {} repeat", name, axes);
      chosen[axis] = true;
      terms *= std::exchange(kept[axis], 1);
    }
    for (size_t axis = 0; axis < kept.size(); ++axis) {
      if (keepdim || !chosen[axis]) output.push_back(kept[axis]);
    }
  }

  Shape input;
  Shape kept;
  Shape output;
  int64_t terms = 1;
};

template <class Combine>
Tensor extreme(std::string_view name, const Tensor& x, const Axes& axes, bool keepdim) {
  if (tracing())
    return traced(name, {x}, {{"axes", axes}, {"keepdim", keepdim}},
                  [&] { return extreme<Combine>(name, x, axes, keepdim); });
  const Reduction shapes(name, x, axes, keepdim);
  require(shapes.terms > 0, "{}: {} has no elements along the axes {}", name, x, axes);
  const Tensor y = reshape(reduce<Combine>(x, shapes.kept).to(x.dtype()), shapes.output);
  record({y}, {x}, {x, y}, [shapes](Backward& b) {
    const Tensor& input = b.saved(0);
    const Tensor chosen = (input == reshape(b.saved(1), shapes.kept)) | (input != input);
    const DType dtype = wide(input.dtype());
    const Tensor share = reshape(b.grad(0), shapes.kept).to(dtype) / reduce<kernel::Add>(chosen, shapes.kept).to(dtype);
    b.give(0, where(chosen, share, 0));
  });
  return y;
}

}  // namespace

Tensor sum_of_rows(const Tensor& matrix, const Tensor& factors) {
  const auto cut = kernel::cut_columns(matrix.device(), matrix.size(0), matrix.size(1), {matrix.raw()});
  const Tensor partials = empty({cut.columns, cut.parts}, wide_options(matrix));
  dispatch_floating(matrix.dtype(), [&]<class T>() {
    using A = Wide<T>;
    kernel::for_each_column(matrix.device(), cut,
                            kernel::SumRows<T>{matrix.data<T>(), factors.data<A>(), partials.data<A>()});
  });
  return reshape(reduce<kernel::Add>(partials, {cut.columns, 1}), {cut.columns});
}

Tensor sum(const Tensor& x, const Axes& axes, bool keepdim) {
  if (tracing())
    return traced("sum", {x}, {{"axes", axes}, {"keepdim", keepdim}}, [&] { return sum(x, axes, keepdim); });
  const Reduction shapes("sum", x, axes, keepdim);
  const Tensor total = reduce<kernel::Add>(x, shapes.kept);
  const Tensor y = reshape(is_floating(x.dtype()) ? total.to(x.dtype()) : total, shapes.output);
  record({y}, {x}, {}, [shapes](Backward& b) { b.give(0, expand(reshape(b.grad(0), shapes.kept), shapes.input)); });
  return y;
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdim) {
  if (tracing())
    return traced("mean", {x}, {{"axes", axes}, {"keepdim", keepdim}}, [&] { return mean(x, axes, keepdim); });
  require_floating("mean", x);
  const Reduction shapes("mean", x, axes, keepdim);
  const auto count = static_cast<double>(shapes.terms);
  const Tensor y = reshape((reduce<kernel::Add>(x, shapes.kept) / count).to(x.dtype()), shapes.output);
  record({y}, {x}, {}, [=](Backward& b) { b.give(0, expand(reshape(b.grad(0) / count, shapes.kept), shapes.input)); });
  return y;
}

Tensor max(const Tensor& x, const Axes& axes, bool keepdim) { return extreme<kernel::Larger>("max", x, axes, keepdim); }
Tensor min(const Tensor& x, const Axes& axes, bool keepdim) {
  return extreme<kernel::Smaller>("min", x, axes, keepdim);
}

Tensor sum(const Tensor& x) { return sum(x, every_axis(x.shape())); }
Tensor mean(const Tensor& x) { return mean(x, every_axis(x.shape())); }
Tensor max(const Tensor& x) { return max(x, every_axis(x.shape())); }
Tensor min(const Tensor& x) { return min(x, every_axis(x.shape())); }

Tensor sum_to(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  require(broadcast_shapes("sum_to", shape, gradient.shape()) == gradient.shape(),
          "sum_to: the shape {} does not broadcast to that of {}", shape, gradient);
  Shape kept(gradient.rank() - shape.size(), 1);
  kept.insert(kept.end(), shape.begin(), shape.end());
  return reshape(reduce<kernel::Add>(gradient, kept), shape);
}

}  // namespace tessera
