// The kernels under the optimisers. Every value that changes between steps is read on the device.
#pragma once

#include <vector>

#include <tessera/core/philox.h>
#include <tessera/core/tensor.h>
#include <tessera/ops/optim/rule.h>

namespace tessera {

/// One parameter and its state. The tensors that have the master's shape are dense, with its layout.
struct UpdateTarget {
  Tensor master;  ///< float32 or float64, like the gradient and the moments. Class rows may be bfloat16.
  Tensor gradient;
  Tensor copy;    ///< Optional: bfloat16, rewritten from the new master.
  Tensor first;   ///< Undefined for SGD without momentum.
  Tensor second;  ///< For AdamW, like `steps`.
  Tensor steps;   ///< One int64.
  UpdateRule rule;
  bool unit_copy = false;  ///< The copy holds normalised rows, which only `update_class_rows` can write.
  /// For a bfloat16 master, which is rounded stochastically: the seed, and the class of row 0.
  uint64_t seed = 0;
  int64_t first_class = 0;
};

/// What all the updates of a step share, each one value on the device.
struct StepControl {
  Tensor lr;              ///< float64
  Tensor failed_step;     ///< int64; nothing is updated unless it is 0.
  Tensor gradient_scale;  ///< float64; optional.
  Tensor step;            ///< int64; needed for a bfloat16 master.
};

/// Counts a step in `steps`, and notes its number in `failed_step` if that is 0 and the float64 `check` is not finite.
void begin_step(const Tensor& steps, const Tensor& failed_step, const Tensor& check);

/// Many parameters, of one type and device, that one kernel visits.
class TensorBatch {
 public:
  /// Cheap when the tensors are those of the last call, as they must be inside a graph.
  void assign(std::vector<UpdateTarget> targets, TensorOptions options);

  /// The L2 norm of all gradients together, as one float64.
  Tensor gradient_norm() const;
  void update(const StepControl& control) const;

 private:
  std::vector<UpdateTarget> targets_;
  TensorOptions options_;
  Tensor host_table_;
  Tensor table_;
};

}  // namespace tessera
