// Activation checkpointing: a second forward pass in exchange for memory.
#pragma once

#include <functional>

#include <tessera/core/tensor.h>

namespace tessera {

/// `function(x)`, without keeping what its operators save for their gradients. `backward` calls `function` once more to
/// get that back, with the same random draws on the device of `x`. No bit of any result changes.
///
/// `function` may use parameters and other tensors, but must do the same both times, and all that it refers to must
/// last until then. Inside another `checkpoint` it is simply called.
Tensor checkpoint(std::function<Tensor(const Tensor&)> function, const Tensor& x);

/// Whether this thread is in that second call, where running statistics and other state must be left alone.
bool recomputing();

}  // namespace tessera
