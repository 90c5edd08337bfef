#pragma once

#include <tessera/distributed/group.h>
#include <tessera/nn/module.h>

namespace tessera::nn {

struct DataParallelOptions {
  int64_t bucket_bytes = 25 << 20;  ///< Gradients travel in buckets of about this size.
};

/// Keeps the ranks' copies of a module equal. Making it broadcasts rank 0's parameters and buffers. Sharded parameters
/// are left out of all that it does. With one rank it does nothing.
class DataParallel : public Module {
 public:
  /// `module` is already on its device. It becomes the child "module".
  DataParallel(std::shared_ptr<Module> module, Group group, DataParallelOptions options = {});

  Module& module() const { return module_; }

  /// `loss.backward()`, which also sums the gradients over the ranks, each bucket as soon as it is complete. They are
  /// summed and not averaged, so `loss` is this rank's share of the objective: its own samples' sum over the global
  /// count. The sharded classifier's loss is already right. To accumulate, give all micro-batches but the last to
  /// `Tensor::backward`.
  void backward(const Tensor& loss);

  /// Gives every rank the buffers of rank 0, such as running statistics before an evaluation.
  void broadcast_buffers() const;

  std::string describe() const override;

 private:
  Module& module_;
  Group group_;
  DataParallelOptions options_;
};

/// Makes every batch norm in `module` take its training statistics over all the ranks of `group`.
void synchronize_batch_norm(Module& module, const Group& group);

}  // namespace tessera::nn
