// How `checkpoint` takes charge of what operators save for their gradients.
#pragma once

#include <functional>
#include <vector>

#include <tessera/core/tensor.h>

namespace tessera::autograd {

/// Gives an operation's saved tensors back, when its gradient is due.
using Unpack = std::function<std::vector<Tensor>()>;
/// Is shown an operation's saved tensors, in place of autograd keeping them.
using Pack = std::function<Unpack(const std::vector<Tensor>& saved)>;

/// Has this thread record operations, even under `NoGrad`, and hand what they save to `pack`, for a scope.
class SavedTensorHook {
 public:
  explicit SavedTensorHook(Pack pack);
  ~SavedTensorHook();
  SavedTensorHook(const SavedTensorHook&) = delete;
  SavedTensorHook& operator=(const SavedTensorHook&) = delete;

  static bool active();

 private:
  Pack outer_;
  bool was_recording_;
};

}  // namespace tessera::autograd
