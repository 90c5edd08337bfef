#include <optional>

#include <tessera/core/autograd.h>
#include <tessera/core/kernel/geometry.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/matmul/kernels.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

Shape leading_axes(const Tensor& x, int64_t trailing) { return {x.shape().begin(), x.shape().end() - trailing}; }

Shape extended(Shape shape, const Shape& trailing) {
  shape.insert(shape.end(), trailing.begin(), trailing.end());
  return shape;
}

/// How BLAS can read `x` where it lies, if it can.
std::optional<kernel::MatrixLayout> blas_layout(const Tensor& x) {
  int64_t batch_stride = 0;
  int64_t items = 1;
  for (int64_t axis = x.rank() - 3; axis >= 0; items *= x.size(axis--)) {
    if (x.size(axis) == 1) continue;
    if (items == 1) batch_stride = x.strides()[axis];
    if (x.strides()[axis] != items * batch_stride) return std::nullopt;
  }
  for (const bool transposed : {false, true}) {
    const int64_t outer = x.rank() - (transposed ? 1 : 2);
    const int64_t inner = x.rank() - (transposed ? 2 : 1);
    const int64_t leading = x.size(outer) == 1 ? x.size(inner) : x.strides()[outer];
    if ((x.size(inner) == 1 || x.strides()[inner] == 1) && leading >= x.size(inner)) {
      return kernel::MatrixLayout{leading, batch_stride, transposed};
    }
  }
  return std::nullopt;
}

Tensor readable(const Tensor& x) {
  const Tensor converted = x.device().is_cuda() ? x : x.to(wide(x.dtype()));  // OpenBLAS has no bfloat16
  return blas_layout(converted) ? converted : converted.contiguous();
}

void multiply_readable(const Destination& destination, const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
  const Tensor& c = destination.tensor;
  const auto layout = blas_layout(c);
  if (!layout || (c.dtype() != a.dtype() && c.dtype() != wide(a.dtype()))) {
    const Tensor result = empty(c.shape(), wide_options(a));
    multiply_readable({result}, a, b);
    return store(destination, result);
  }
  if (layout->transposed) return multiply_readable({transpose(c), destination.add}, transpose(b), transpose(a));

  const kernel::Product product{c.size(-2),      c.size(-1), a.size(-1),      *blas_layout(a),
                                *blas_layout(b), *layout,    destination.add, element_count(leading_axes(c, 2)),
                                a.dtype(),       c.dtype(),  bias.defined()};
  if (!c.device().is_cuda()) {
    kernel::multiply_on_cpu(product, a.raw(), b.raw(), c.raw());
  } else if constexpr (TESSERA_WITH_CUDA) {
    kernel::multiply_on_cuda(c.device(), product, a.raw(), b.raw(), c.raw(), bias.raw());
  }
  c.mark_changed();
}

/// Whether cuBLASLt can add `bias` as it stores x . weight^T.
bool fuses_bias(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const auto in_packs = [](const Tensor& rows) {
    return rows.numel() > 0 && rows.is_contiguous() && kernel::is_aligned(rows.raw()) &&
           rows.size(-1) % kernel::pack_width == 0;
  };
  return bias.defined() && x.device().is_cuda() && x.dtype() != DType::float64 && in_packs(x) && in_packs(weight) &&
         in_packs(bias);
}

/// a . b, or a . b^T, for operands with the same leading axes. A `bias` is one that fuses.
Tensor product(const Tensor& a, const Tensor& b, bool transpose_b, const Tensor& bias = {}) {
  const auto turned = [transpose_b](const Tensor& x) { return transpose_b && x.defined() ? transpose(x) : x; };
  const Tensor right = turned(b.detach());
  const Tensor y = empty(extended(leading_axes(a, 1), {right.size(-1)}), a.options());
  bias.defined() ? multiply_readable({y}, a, right, bias) : multiply_into({y}, a, right);
  record({y}, {a, b, bias}, {a, right}, [turned](Backward& back) {
    multiply_into(back.destination(0), back.grad(0), transpose(back.saved(1)));
    back.beside(1, [turned, left = back.saved(0), dy = back.grad(0)](const Destination& to) {
      multiply_into({turned(to.tensor), to.add}, transpose(left), dy);
    });
    back.beside(2, [dy = back.grad(0)](const Destination& to) { store(to, sum_to(dy, to.tensor.shape())); });
  });
  return y;
}

/// `product` for one matrix `b`: the leading axes of `a` become rows, so it is a single large product.
Tensor product_of_rows(const Tensor& a, const Tensor& b, bool transpose_b, const Tensor& bias = {}) {
  const Shape rows = leading_axes(a, 1);
  const Tensor y = product(reshape(a, {element_count(rows), a.size(-1)}), b, transpose_b, bias);
  return reshape(y, extended(rows, {y.size(1)}));
}

}  // namespace

void multiply_into(const Destination& destination, const Tensor& a, const Tensor& b) {
  if (!destination.wanted()) return;
  const Tensor& c = destination.tensor;
  require_floating("matmul", a);
  require_alike("matmul", a, b);
  require(a.rank() >= 2 && b.rank() == a.rank() && c.device() == a.device() &&
              b.shape() == extended(leading_axes(a, 2), {a.size(-1), b.size(-1)}) &&
              c.shape() == extended(leading_axes(a, 1), {b.size(-1)}),
          "matmul: {} times {} does not give {}", a, b, c);
  const NoGrad no_grad;
  if (a.numel() > 0 && b.numel() > 0) {
    multiply_readable(destination, readable(a), readable(b));
  } else if (!destination.add) {
    c.fill(0);
  }
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (tracing()) return traced("matmul", {a, b}, {}, [&] { return matmul(a, b); });
  require_floating("matmul", a);
  require_alike("matmul", a, b);
  require(a.rank() > 0 && b.rank() > 0 && a.size(-1) == b.size(b.rank() > 1 ? -2 : 0),
          "matmul: the inner sizes of {} and {} must be equal", a, b);
  if (b.rank() == 1) return squeeze(product_of_rows(a, unsqueeze(b, 1), false), -1);
  if (b.rank() == 2) return product_of_rows(a, b, false);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  const Shape batch = broadcast_shapes("matmul", leading_axes(a, 2), leading_axes(b, 2));
  const auto batched = [&](const Tensor& x) { return expand(x, extended(batch, {x.size(-2), x.size(-1)})); };
  return product(batched(a), batched(b), false);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (tracing()) return traced("linear", {x, weight, bias}, {}, [&] { return linear(x, weight, bias); });
  require_floating("linear", x);
  require_alike("linear", x, weight);
  require_rank("linear", "the weight", weight, 2);
  require(x.rank() > 0 && x.size(-1) == weight.size(1), "linear: the last axis of {} must match that of the weight, {}",
          x, weight);
  if (bias.defined()) require_exactly("linear", "the bias", bias, {weight.size(0)}, x.options());
  if (fuses_bias(x, weight, bias)) return product_of_rows(x, weight, true, bias);
  const Tensor y = product_of_rows(x, weight, true);
  return bias.defined() ? y + bias : y;
}

}  // namespace tessera
