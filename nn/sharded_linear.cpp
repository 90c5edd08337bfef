#include <cmath>

#include <tessera/core/random.h>
#include <tessera/distributed/linear.h>
#include <tessera/distributed/shards.h>
#include <tessera/nn/sharded_linear.h>

namespace tessera::nn {

ShardedLinear::ShardedLinear(int64_t inputs, int64_t outputs, Group group, ShardedLinearOptions options)
    : outputs_(outputs), group_(std::move(group)) {
  const ClassRange own = class_range(outputs, group_.size(), group_.rank());
  const Tensor rows = empty({own.count, inputs});
  fill_normal(rows, std::sqrt(2 / static_cast<double>(inputs + outputs)),
              {.seed = options.seed, .purpose = purpose("sharded linear")}, own.first * inputs);
  constexpr ParameterOptions sharded{.copy = ComputeCopy::none, .sharded = true};
  weight_ = add_parameter("weight", rows, sharded);
  weight_.set_origin({group_, own.first});
  if (!options.bias) return;
  bias_ = add_parameter("bias", zeros({own.count}), sharded);
  bias_.set_origin(weight_.origin());
}

Tensor ShardedLinear::forward(const Tensor& x) {
  const DType dtype = compute_options().dtype;
  return distributed_fc(x, weight_.value().to(dtype), bias_.defined() ? bias_.value().to(dtype) : Tensor{}, outputs_,
                        group_);
}

std::string ShardedLinear::describe() const {
  return text("ShardedLinear({} => {}, on {} ranks)", weight_.master().size(1), outputs_, group_.size());
}

}  // namespace tessera::nn
