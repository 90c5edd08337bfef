#include <cmath>

#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/geometric/passes.h>
#include <tessera/ops/geometric/positions.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

using geometric::Kept;
using geometric::Problem;

constexpr std::string_view name = "geometric_attention";

void check(const Tensor& q, const Tensor& k, const Tensor& v, const GeometricAttentionOptions& options) {
  require_floating(name, q);
  require_rank(name, "q", q, 4);
  require_rank(name, "k", k, 4);
  require_rank(name, "v", v, 4);
  require_exactly(name, "k", k, {q.size(0), q.size(1), k.size(2), q.size(3)}, q.options());
  require_exactly(name, "v", v, {q.size(0), q.size(1), k.size(2), v.size(3)}, q.options());
  require_queries_among_keys(name, q.size(2), k.size(2), options.pos_offset);
  const Shape queries{q.size(0), q.size(1), q.size(2)};
  for (const Tensor& bias : {options.back, options.front}) {
    if (!bias.defined()) continue;
    require(is_floating(bias.dtype()) && bias.shape() == queries && bias.device() == q.device(),
            "{}: back and front must be floating {} on {}, but one is {}", name, queries, q.device(), bias);
  }
  if (options.padding.defined()) {
    require_exactly(name, "padding", options.padding, {q.size(0), k.size(2)}, {DType::boolean, q.device()});
  }
}

bool suits_tensor_cores(const Tensor& q, const Tensor& v) {
  return q.device().is_cuda() && q.dtype() == DType::bfloat16 && q.size(3) % 8 == 0 && v.size(3) % 8 == 0;
}

/// Bands stop early, but a GPU multiplies them so slowly that it pays only for very long sequences.
bool suits_gemms(const Problem& problem) {
  const int64_t keys = problem.k.size(2);
  return problem.q.device().is_cuda() && !suits_tensor_cores(problem.q, problem.v) && problem.q.size(3) > 0 &&
         32 < keys && keys <= 1 << 14;
}

/// `x` itself if the kernels can read its rows where they are.
Tensor with_whole_rows(const Tensor& x, bool tiled) {
  const int64_t unit = tiled ? 8 : 1;
  bool fits = x.strides()[3] == 1 && reinterpret_cast<uintptr_t>(x.raw()) % (unit * size_of(x.dtype())) == 0;
  for (int axis = 0; axis < 3; ++axis) fits = fits && (x.size(axis) == 1 || x.strides()[axis] % unit == 0);
  if (fits) return x;
  return x.is_contiguous() ? x.clone() : x.contiguous();
}

Tensor readable(const Tensor& bias, DType dtype) {
  return bias.defined() && bias.dtype() != dtype ? bias.to(wide(dtype)) : bias;
}

Kept attend(const Problem& problem, const Tensor& result, bool keep) {
  if constexpr (kernel::with_cuda) {
    if (suits_tensor_cores(problem.q, problem.v)) return attend_in_tiles(problem, result, keep);
  }
  if (!suits_gemms(problem)) return attend_in_bands(problem, result);
  attend_by_gemms(problem, result);
  return {};
}

/// `d_sides` begins with the gradients of `back` and `front`, along its last axis.
void give(Backward& b, const geometric::Gradients& gradients, const Tensor& d_sides) {
  b.give(0, gradients.q);
  b.give(1, gradients.k);
  b.give(2, gradients.v);
  b.give(3, squeeze(slice(d_sides, 3, 0, 1), 3));
  b.give(4, squeeze(slice(d_sides, 3, 1, 2), 3));
}

void differentiate(const Problem& problem, const Kept& kept, Backward& b) {
  const bool tiled = suits_tensor_cores(problem.q, problem.v);
  const Tensor d_result = with_whole_rows(b.grad(0), tiled);
  if (suits_gemms(problem)) {
    const Tensor d_sides = empty({d_result.size(0), d_result.size(1), d_result.size(2), 2}, wide_options(d_result));
    return give(b, differentiate_by_gemms(problem, d_result, d_sides), d_sides);
  }
  Shape shape = d_result.shape();
  shape.back() = sizeof(kernel::Carry<float>) / sizeof(float);
  const Tensor carries = empty(shape, wide_options(d_result));
  auto* pass = geometric::differentiate_in_bands;
  if constexpr (kernel::with_cuda) {
    if (tiled) pass = geometric::differentiate_in_tiles;
  }
  give(b, pass(problem, kept, d_result, carries), carries);
}

}  // namespace

Tensor geometric_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                           const GeometricAttentionOptions& options) {
  check(q, k, v, options);
  const bool tiled = suits_tensor_cores(q, v);
  Problem problem{with_whole_rows(q, tiled), with_whole_rows(k, tiled), with_whole_rows(v, tiled), options};
  problem.options.back = readable(options.back, q.dtype());
  problem.options.front = readable(options.front, q.dtype());
  problem.options.scale = options.scale.value_or(1 / std::sqrt(std::max<int64_t>(q.size(3), 1)));
  if (options.padding.defined()) problem.options.padding = options.padding.contiguous();

  const std::vector<Tensor> inputs{problem.q, problem.k, problem.v, problem.options.back, problem.options.front};
  const Tensor result = geometric::empty_rows_like(problem.q, v.size(3));
  if (result.numel() == 0) {
    record({result}, inputs, {}, [](Backward&) {});
    return result;
  }
  const Kept kept = attend(problem, result, any_requires_grad(inputs));
  std::vector<Tensor> saved = inputs;
  saved.push_back(problem.options.padding);
  record({result}, inputs, saved, [problem, kept](Backward& b) { differentiate(problem, kept, b); });
  return result;
}

}  // namespace tessera
