#pragma once

#include <optional>

#include <tessera/core/external_allocator.h>
#include <tessera/core/stream.h>
#include <tessera/core/tensor.h>

#include "bindings.h"

namespace tessera::python {

/// The scope of one call from PyTorch, whose `host` is a `tessera.torch._host.Host`: work goes to its stream, and
/// memory comes from its allocator. That is reached through Python, so the GIL stays held.
class Guest final : private ExternalAllocator {
 public:
  explicit Guest(nb::handle host);

  /// Shares one of PyTorch's tensors. None gives an undefined one.
  Tensor take(nb::handle tensor) const;
  /// One of PyTorch's tensors, or None, with a storage that no other has. A dense tensor that was made under a `Guest`
  /// is not copied.
  nb::object give(const Tensor& tensor) const;

 private:
  std::shared_ptr<void> allocate(Device device, int64_t bytes) override;
  int64_t cached_bytes(Device device) override;

  nb::handle host_;
  std::optional<StreamGuard> stream_guard_;
  AllocatorGuard allocator_guard_{*this};
};

}  // namespace tessera::python
