#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// Where a result goes: it overwrites `tensor`, or is added to it. An undefined tensor means that nobody wants it.
struct Destination {
  Tensor tensor;
  bool add = false;

  bool wanted() const { return tensor.defined(); }
};

/// Writes `source` to `destination`, broadcast, converted and moved as needed, outside autograd.
void store(const Destination& destination, const Tensor& source);

/// Queues a plain copy between two tensors of one type and dense layout, on the GPU's current stream. A host tensor
/// must be pinned, and left alone until the stream has passed this point.
void copy_async(const Tensor& to, const Tensor& from);

}  // namespace tessera
