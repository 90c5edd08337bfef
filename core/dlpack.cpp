#include <algorithm>
#include <array>

#include <tessera/core/borrow.h>
#include <tessera/core/dlpack.h>

#if TESSERA_WITH_DLPACK
#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
/// Debian 12 and Ubuntu 24.04 ship a header from before version 1, whose other structs are the same.
struct DLManagedTensorVersioned {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif
#endif

namespace tessera {

bool dlpack_available() { return TESSERA_WITH_DLPACK; }

#if TESSERA_WITH_DLPACK

namespace {

struct TypeCode {
  DType dtype;
  uint8_t code;
};

constexpr uint32_t major_version = 1;
constexpr uint8_t bool_code = 6;  // kDLBool, which the header has only from version 0.8
constexpr std::array<TypeCode, 7> type_codes{{{DType::float32, kDLFloat},
                                              {DType::float64, kDLFloat},
                                              {DType::bfloat16, kDLBfloat},
                                              {DType::int32, kDLInt},
                                              {DType::int64, kDLInt},
                                              {DType::uint8, kDLUInt},
                                              {DType::boolean, bool_code}}};

DLDataType exported_type(DType dtype) {
  return {std::ranges::find(type_codes, dtype, &TypeCode::dtype)->code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType imported_type(DLDataType type) {
  for (const auto& [dtype, code] : type_codes) {
    if (type.code == code && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  fail(
      "from_dlpack: no type has the code {} with {} bits and {} lanes; convert to float32, float64, bfloat16, int32, "
      "int64, uint8 or bool first",
      type.code, type.bits, type.lanes);
}

Device imported_device(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::cpu();
  require(device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged,
          "from_dlpack: the device type is {}; move the tensor to the CPU or a CUDA device first",
          static_cast<int>(device.device_type));
  return Device::cuda(device.device_id);
}

Strides imported_strides(const DLTensor& tensor, const Shape& shape) {
  Strides strides = contiguous_strides(shape);
  if (tensor.strides == nullptr || element_count(shape) == 0) return strides;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (shape[axis] > 1) strides[axis] = tensor.strides[axis];  // a stride that is never taken may be anything
    require(strides[axis] >= 0, "from_dlpack: axis {} runs backwards in memory; make a contiguous copy first", axis);
  }
  return strides;
}

template <class Managed>
Managed* exported(const Tensor& tensor) {
  const Tensor view = tensor.detach();  // the context's copy of this handle keeps its shape and strides alive too
  const Device device = view.device();
  const DLTensor described{.data = view.raw(),
                           .device = device.is_cuda() ? DLDevice{kDLCUDA, device.index()} : DLDevice{kDLCPU, 0},
                           .ndim = static_cast<int>(view.rank()),
                           .dtype = exported_type(view.dtype()),
                           .shape = const_cast<int64_t*>(view.shape().data()),
                           .strides = const_cast<int64_t*>(view.strides().data())};
  const auto deleter = [](Managed* self) {
    delete static_cast<Tensor*>(self->manager_ctx);
    delete self;
  };
  auto managed = std::make_unique<Managed>();
  managed->dl_tensor = described;
  managed->manager_ctx = new Tensor(view);
  managed->deleter = deleter;
  return managed.release();
}

template <class Managed>
Tensor imported(Managed* managed) {
  require(managed != nullptr, "from_dlpack: the pointer is null");
  const std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if constexpr (requires { managed->version; }) {
    require(managed->version.major == major_version, "from_dlpack: the version is {}.{}, but only {}.x is known",
            managed->version.major, managed->version.minor, major_version);
  }
  const DLTensor& tensor = managed->dl_tensor;
  require(0 <= tensor.ndim && tensor.ndim <= max_rank, "from_dlpack: there are {} axes, but a tensor has at most {}",
          tensor.ndim, max_rank);
  const Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  return borrow(static_cast<char*>(tensor.data) + tensor.byte_offset, shape, imported_type(tensor.dtype),
                {.device = imported_device(tensor.device),
                 .strides = imported_strides(tensor, shape),
                 .release = [owner = owner]() mutable { owner.reset(); }});
}

}  // namespace

DLManagedTensor* to_dlpack(const Tensor& tensor) { return exported<DLManagedTensor>(tensor); }
Tensor from_dlpack(DLManagedTensor* managed) { return imported(managed); }

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
  auto* const managed = exported<DLManagedTensorVersioned>(tensor);
  managed->version = {major_version, 0};
  return managed;
}

Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed) { return imported(managed); }

#else

constexpr char obstacle[] = "Tessera was built without DLPack; install its header (libdlpack-dev) and build again";

DLManagedTensor* to_dlpack(const Tensor& /*tensor*/) { fail("to_dlpack: {}", obstacle); }
Tensor from_dlpack(DLManagedTensor* /*managed*/) { fail("from_dlpack: {}", obstacle); }
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& /*tensor*/) { fail("to_dlpack: {}", obstacle); }
Tensor from_dlpack_versioned(DLManagedTensorVersioned* /*managed*/) { fail("from_dlpack: {}", obstacle); }

#endif

}  // namespace tessera
