#include <tessera/core/autograd.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/norm/moments.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {
namespace {

Tensor standardise(std::string_view operation, const Tensor& x, const Tensor& gamma, const Tensor& beta,
                   const Tensor& mean, const Tensor& deviation) {
  require_channels(operation, x);
  Shape column(x.rank() - 1, 1);
  column[0] = x.size(1);
  const auto per_channel = [&](std::string_view name, const Tensor& values) {
    require_exactly(operation, name, values, {x.size(1)}, wide_options(x));
    return reshape(values, column);
  };
  const Tensor centred = x.to(wide(x.dtype())) - per_channel("the mean", mean);
  const Tensor gain = per_channel("gamma", gamma) / per_channel("the deviation", deviation);
  return (centred * gain + per_channel("beta", beta)).to(x.dtype());
}

/// The same values, whose gradient is zeros and not, as after `detach`, missing.
Tensor held_constant(const Tensor& x) {
  if (!x.requires_grad()) return x;
  const Tensor same = x.detach();
  record({same}, {x}, {}, [](Backward& b) { b.give(0, zeros_like(b.grad(0))); });
  return same;
}

}  // namespace

std::pair<Tensor, Tensor> sum_square(const Tensor& x) {
  require_channels("sum_square", x);
  Axes others = every_axis(x.shape());
  others.erase(others.begin() + 1);
  const Tensor values = x.to(wide(x.dtype()));
  return {sum(values, others), sum(square(values), others)};
}

Tensor batch_norm_train(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                        const Tensor& deviation) {
  return standardise("batch_norm_train", x, gamma, beta, mean, deviation);
}

Tensor batch_norm_eval(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                       const Tensor& deviation) {
  return standardise("batch_norm_eval", x, gamma, beta, held_constant(mean), held_constant(deviation));
}

}  // namespace tessera
