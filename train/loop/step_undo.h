#pragma once

#include <utility>
#include <vector>

#include <tessera/core/random.h>
#include <tessera/nn/module.h>

namespace tessera {

/// Takes back what a step on the CPU changes before its update: buffers such as running statistics, and the generator.
class StepUndo {
 public:
  explicit StepUndo(const nn::Module& module) {
    TensorMap buffers = module.state();
    for (const auto& [name, parameter] : module.named_parameters()) buffers.erase(name);
    for (const auto& [name, buffer] : buffers) copies_.emplace_back(buffer, empty_like(buffer, buffer.dtype()));
  }

  /// Comes before each step.
  void mark() {
    key_ = generator_key(Device::cpu());
    for (const auto& [buffer, copy] : copies_) copy.copy_from(buffer);
  }

  void undo() const {
    seed_generators(key_);
    for (const auto& [buffer, copy] : copies_) buffer.copy_from(copy);
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> copies_;
  RandomKey key_;
};

}  // namespace tessera
