#include <unordered_map>

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <tessera/core/dlpack.h>
#include <tessera/core/driver.h>
#include <tessera/core/kernel/fault.h>

#include "guest.h"

namespace tessera::python {
namespace {

/// One of PyTorch's storages, while a tensor of ours uses it.
struct Block {
  nb::object storage;
  bool given = false;
};

/// By address. The GIL guards them.
std::unordered_map<void*, Block>& blocks() {
  static auto& all = *new std::unordered_map<void*, Block>;  // never destroyed: Python has shut down by then
  return all;
}

void drop_block(void* address) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  const auto block = blocks().extract(address);  // freeing it may let other threads run, so it leaves the map first
}

/// Takes the tensor out of a DLPack capsule that has the given name, and marks the capsule as the protocol asks.
template <class Managed>
Managed* consume(nb::handle capsule, const char* name, const char* used_name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  void* const managed = PyCapsule_GetPointer(capsule.ptr(), name);
  PyCapsule_SetName(capsule.ptr(), used_name);
  return static_cast<Managed*>(managed);
}

}  // namespace

Guest::Guest(nb::handle host) : host_(host) {
  const int index = nb::cast<int>(host.attr("index"));
  if (index < 0) return;
  const Device device = Device::cuda(index);
  driver(device);  // autograd's threads may have no CUDA context yet
  stream_guard_.emplace(Stream::wrap(device, PyLong_AsVoidPtr(nb::object(host.attr("stream")).ptr())));
  kernel::throw_faults(device);  // of earlier calls, since no call waits for its own
}

Tensor Guest::take(nb::handle tensor) const {
  if (tensor.is_none()) return {};
  const nb::object capsule = host_.attr("export")(tensor);
  auto* const versioned = consume<DLManagedTensorVersioned>(capsule, "dltensor_versioned", "used_dltensor_versioned");
  if (versioned != nullptr) return from_dlpack_versioned(versioned);
  return from_dlpack(consume<DLManagedTensor>(capsule, "dltensor", "used_dltensor"));
}

// Through DLPack the result would be foreign memory to PyTorch, which `record_stream` and CUDA graphs cannot follow.
nb::object Guest::give(const Tensor& tensor) const {
  if (!tensor.defined()) return nb::none();
  const auto found = blocks().find(tensor.raw());
  if (found == blocks().end() || found->second.given || !tensor.is_dense()) {
    const Tensor copy = empty_like(tensor);
    copy.copy_from(tensor.detach());
    return give(copy);
  }
  found->second.given = true;
  const std::string dtype = tensor.dtype() == DType::boolean ? "bool" : to_string(tensor.dtype());
  return host_.attr("wrap")(found->second.storage, dtype, tensor.shape(), tensor.strides());
}

std::shared_ptr<void> Guest::allocate(Device device, int64_t bytes) {
  nb::object storage = host_.attr("allocate")(device.index(), bytes);
  void* const address = PyLong_AsVoidPtr(storage.attr("data_ptr")().ptr());
  blocks().emplace(address, Block{std::move(storage)});
  return {address, drop_block};
}

int64_t Guest::cached_bytes(Device /*device*/) { return nb::cast<int64_t>(host_.attr("cached_bytes")()); }

}  // namespace tessera::python
