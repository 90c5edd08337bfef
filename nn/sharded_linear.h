#pragma once

#include <tessera/distributed/group.h>
#include <tessera/nn/module.h>

namespace tessera::nn {

struct ShardedLinearOptions {
  bool bias = true;
  uint64_t seed = 0;  ///< Row r starts normal with variance 2 / (inputs + outputs), from the seed and r alone.
};

/// A linear layer whose outputs are shared out over the ranks: see `distributed_fc`. Its parameters are sharded.
class ShardedLinear : public Layer {
 public:
  ShardedLinear(int64_t inputs, int64_t outputs, Group group, ShardedLinearOptions options = {});
  Tensor forward(const Tensor& x) override;
  std::string describe() const override;

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  int64_t outputs_;
  Group group_;
  Parameter weight_;
  Parameter bias_;
};

}  // namespace tessera::nn
