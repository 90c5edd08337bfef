// The parts that hold every residual. They are the definition, written out.
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/encoding/checks.h>
#include <tessera/ops/encoding/encoding.h>
#include <tessera/ops/loss/loss.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

void require_residuals(std::string_view operation, const Tensor& residuals) {
  require_floating(operation, residuals);
  require(residuals.rank() == 4, "{}: needs residuals [B, N, K, D], but got {}", operation, residuals);
}

}  // namespace

Tensor residual(const Tensor& x, const Tensor& codewords) {
  require_codewords("residual", x, codewords);
  return unsqueeze(x, 2) - codewords;
}

Tensor square_squeeze(const Tensor& residuals) {
  require_residuals("square_squeeze", residuals);
  return sum(square(residuals.to(wide(residuals.dtype()))), {3});
}

Tensor assign(const Tensor& residuals, const Tensor& scale) {
  require_residuals("assign", residuals);
  require_exactly("assign", "the scale", scale, {residuals.size(2)}, wide_options(residuals));
  return softmax(scale * square_squeeze(residuals));
}

Tensor aggregate(const Tensor& assignment, const Tensor& residuals) {
  require_residuals("aggregate", residuals);
  require_exactly("aggregate", "the assignment", assignment, {residuals.size(0), residuals.size(1), residuals.size(2)},
                  wide_options(residuals));
  return sum(unsqueeze(assignment, 3) * residuals.to(assignment.dtype()), {1}).to(residuals.dtype());
}

}  // namespace tessera
