#include <tessera/ops/checks.h>
#include <tessera/ops/pool/gem.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

Tensor gem_pool2d(const Tensor& x, const Operand& p) {
  require_floating("gem_pool2d", x);
  require_rank("gem_pool2d", "the input", x, 4);
  require(!p.is_number || p.number > 0, "gem_pool2d: p is {}, but must be positive", p.number);
  if (!p.is_number) require_exactly("gem_pool2d", "p", p.tensor, {1}, wide_options(x));
  // Over its largest value, a channel's powers neither overflow nor all vanish. The result does not depend on that one.
  const Tensor floored = maximum(x.to(wide(x.dtype())), 1e-6);
  const Tensor largest = max(floored.detach(), {2, 3}, /*keepdim=*/true);
  const Tensor mean_power = mean(exp(p * log(floored / largest)), {2, 3});
  return (exp(log(mean_power) / p) * flatten(largest, 1)).to(x.dtype());
}

}  // namespace tessera
