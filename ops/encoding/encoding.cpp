// The residuals x - c would take B * N * K * D values. Multiplied out, both of their uses are matrix products:
//
//   |x - c|^2 = |x|^2 - 2 x . c + |c|^2          sum of a (x - c) = (sum of a x) - (sum of a) c
//
// Either side can cancel, so all of it is computed in float32 at least.
#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/encoding/checks.h>
#include <tessera/ops/encoding/encoding.h>
#include <tessera/ops/encoding/fused.h>
#include <tessera/ops/loss/loss.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

Tensor widened(const Tensor& x) { return x.to(wide(x.dtype())); }

/// The sum over n of weights[b, n, k] * (x[b, n] - c[k]).
Tensor weighted_residuals(const Tensor& weights, const Tensor& x, const Tensor& c) {
  return matmul(transpose(weights), x) - unsqueeze(sum(weights, {1}), 2) * c;
}

/// [B, N, K]. Rounding cannot make one negative, and the gradient is the true one also where it would have.
Tensor squared_distances(const Tensor& x, const Tensor& c) {
  const auto expanded = [](const Tensor& x, const Tensor& c) {
    return maximum(sum(square(x), {2}, true) - 2 * linear(x, c) + sum(square(c), {1}), 0);
  };
  const Tensor distances = expanded(x.detach(), c.detach());
  record({distances}, {x, c}, {x, c}, [](Backward& b) {
    const Tensor twice = 2 * b.grad(0);
    if (b.needs(0)) b.give(0, sum(twice, {2}, true) * b.saved(0) - matmul(twice, b.saved(1)));
    if (b.needs(1)) b.give(1, -sum(weighted_residuals(twice, b.saved(0), b.saved(1)), {0}));
  });
  return distances;
}

}  // namespace

Tensor scaled_l2(const Tensor& x, const Tensor& codewords, const Tensor& scale) {
  require_codewords("scaled_l2", x, codewords);
  require_exactly("scaled_l2", "the scale", scale, {codewords.size(0)}, wide_options(x));
  return scale * squared_distances(widened(x), widened(codewords));
}

Tensor aggregate_residuals(const Tensor& assignment, const Tensor& x, const Tensor& codewords) {
  require_codewords("aggregate_residuals", x, codewords);
  require_exactly("aggregate_residuals", "the assignment", assignment, {x.size(0), x.size(1), codewords.size(0)},
                  wide_options(x));
  return weighted_residuals(assignment, widened(x), widened(codewords)).to(x.dtype());
}

Tensor descriptors_of(const Tensor& maps) {
  require_maps("descriptors_of", maps);
  if (maps.rank() == 3) return transpose(maps);
  return reshape(permute(maps, {0, 2, 3, 1}), {maps.size(0), maps.size(2) * maps.size(3), maps.size(1)});
}

Tensor encoding(const Tensor& maps, const Tensor& codewords, const Tensor& scale) {
  require_maps("encoding", maps);
  const Tensor descriptors = descriptors_of(maps).contiguous();
  require_codewords("encoding", descriptors, codewords);
  require_exactly("encoding", "the scale", scale, {codewords.size(0)}, wide_options(maps));
  if constexpr (kernel::with_cuda) {
    const bool suits = maps.dtype() == DType::bfloat16 && maps.size(1) % 8 == 0 && maps.numel() * scale.numel() > 0;
    if (suits && maps.device().is_cuda()) return encode_on_tensor_cores(descriptors, codewords, scale);
  }

  const Tensor x = widened(descriptors);
  const Tensor c = widened(codewords);
  return weighted_residuals(softmax(scale * squared_distances(x, c)), x, c).to(maps.dtype());
}

}  // namespace tessera
