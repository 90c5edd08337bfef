#pragma once

#include <vector>

#include <tessera/core/tensor.h>

namespace tessera::python {

/// What Tessera's autograd recorded of one call, until PyTorch's autograd asks for its gradients.
class Tape {
 public:
  /// Makes the `inputs` whose gradient is needed record the operations on them.
  Tape(const std::vector<Tensor>& inputs, const std::vector<bool>& needs);

  /// Ends the recording. The tape keeps nothing of the outputs' memory.
  void finish(const std::vector<Tensor>& outputs);
  /// The gradients of the needed inputs, from those of the outputs. It works once.
  std::vector<Tensor> backward(std::vector<Tensor> output_gradients) const;

 private:
  /// Holds the outputs' gradients as a pass begins, and the inputs' as it ends.
  std::shared_ptr<std::vector<Tensor>> gradients_ = std::make_shared<std::vector<Tensor>>();
  Tensor root_;
};

}  // namespace tessera::python
