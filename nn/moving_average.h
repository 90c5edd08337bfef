#pragma once

#include <tessera/nn/module.h>
#include <tessera/ops/optim/update.h>

namespace tessera::nn {

/// An exponential moving average of a module's weights and floating buffers. Sharded parameters, such as class rows,
/// are left out, since they may fill the device. Make it once the module is on its device.
class MovingAverage {
 public:
  /// At first it forgets faster than `decay` says, so that the first weights leave no trace in a short run.
  MovingAverage(const Module& module, double decay);

  /// Makes the average the module's present state.
  void restart() const;
  /// Says how many steps are done. It is no part of a graph.
  void begin_step(int64_t done) const;
  /// Follows an optimiser's step, unless its `failed_step` is set. It is one kernel, and a graph can replay it.
  void update(const Tensor& failed_step) const;
  /// Gives the module the average, and keeps the module's state in its place. A second call undoes it.
  void exchange() const;

  /// Its own tensors, under the module's names. Writing into them restores it.
  const TensorMap& state() const { return averages_; }

 private:
  std::vector<Parameter> parameters_;
  TensorMap live_;
  TensorMap averages_;
  double decay_;
  Tensor rate_;
  Tensor minus_one_;
  TensorBatch batch_;
};

}  // namespace tessera::nn
