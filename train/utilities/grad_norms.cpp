#include <tessera/ops/ops.h>
#include <tessera/train/logging/quiet.h>
#include <tessera/train/utilities/grad_norms.h>

namespace tessera {
namespace {

/// `grad()` would use the factors up, and so send the optimiser down another path, with other rounding.
Tensor peek_at_gradient(const nn::Parameter& parameter) {
  if (!parameter.trainable()) return {};
  const Tensor leaf = parameter.value();
  const LeafGradient& gradient = leaf_gradient(leaf);
  const DType dtype = wide(parameter.master().dtype());
  if (gradient.factors.empty()) return gradient.written ? gradient.dense.to(dtype) : Tensor{};
  const Tensor whole = empty_like(parameter.master(), dtype);
  gradient.written ? whole.copy_from(gradient.dense) : whole.fill(0);
  for (const auto& factor : gradient.factors) factor->materialize({.tensor = whole, .add = true});
  return whole;
}

}  // namespace

void log_grad_norms(const nn::Module& module, Meters& sink, const std::string& prefix, const Group& group) {
  const NoGrad no_grad;
  for (const auto& [name, parameter] : module.named_parameters()) {
    const Tensor gradient = peek_at_gradient(parameter);
    if (!gradient.defined()) continue;
    const Tensor squares = sum(square(gradient));
    sink.add(prefix + name, sqrt(parameter.options().sharded ? group.all_reduce(squares) : squares));
  }
}

void log_grad_norms(const nn::Module& module, const MetricSink& sink, const std::string& prefix, const Group& group) {
  Meters norms;
  log_grad_norms(module, norms, prefix, group);
  if (!metrics_suppressed()) sink(norms.take());
}

}  // namespace tessera
