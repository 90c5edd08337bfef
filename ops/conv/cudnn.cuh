// A thin, typed wrapper of cuDNN's backend descriptors.
#pragma once

#include <memory>
#include <ranges>
#include <vector>

#include <cudnn.h>

#include <tessera/core/error.h>

namespace tessera::cudnn {

inline void check(cudnnStatus_t status, const char* action) {
  require<OutOfMemory>(status != CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
                       "out of GPU memory in cuDNN, while {}", action);
  require(status == CUDNN_STATUS_SUCCESS, "cuDNN: {} failed: {}", action, cudnnGetErrorString(status));
}

template <class T>
constexpr cudnnBackendAttributeType_t attribute_type() {
  if constexpr (std::is_same_v<T, int64_t>) return CUDNN_TYPE_INT64;
  if constexpr (std::is_same_v<T, float>) return CUDNN_TYPE_FLOAT;
  if constexpr (std::is_same_v<T, double>) return CUDNN_TYPE_DOUBLE;
  if constexpr (std::is_same_v<T, void*>) return CUDNN_TYPE_VOID_PTR;
  if constexpr (std::is_same_v<T, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
  if constexpr (std::is_same_v<T, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
  if constexpr (std::is_same_v<T, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
  if constexpr (std::is_same_v<T, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
  if constexpr (std::is_same_v<T, cudnnBackendKnobType_t>) return CUDNN_TYPE_KNOB_TYPE;
  if constexpr (std::is_same_v<T, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
  if constexpr (std::is_same_v<T, cudnnBackendBehaviorNote_t>) return CUDNN_TYPE_BEHAVIOR_NOTE;
}

/// A shared handle. It keeps the descriptors that it was built from alive.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    check(cudnnBackendCreateDescriptor(type, &created), "creating a descriptor");
    handle_ = {created, cudnnBackendDestroyDescriptor};
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <class T>
  Descriptor& set(Name name, const T& value) {
    if constexpr (std::ranges::range<T>) {
      return set_raw(name, attribute_type<typename T::value_type>(), std::ssize(value), value.data());
    } else if constexpr (std::is_same_v<T, Descriptor>) {
      parts_.push_back(value);
      const cudnnBackendDescriptor_t part = value.get();
      return set_raw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
    } else {
      return set_raw(name, attribute_type<T>(), 1, &value);
    }
  }

  bool try_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

  Descriptor finalize() const {
    check(cudnnBackendFinalize(get()), "describing a convolution");
    return *this;
  }

  /// An attribute of up to `most` values.
  template <class T>
  std::vector<T> values(Name name, int64_t most = 1) const {
    std::vector<T> found(most);
    found.resize(get_raw(name, attribute_type<T>(), most, found.data()));
    return found;
  }

  /// An attribute of up to `most` descriptors of one type.
  std::vector<Descriptor> descriptors(Name name, cudnnBackendDescriptorType_t type, int64_t most = 1) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> handles;
    for (int64_t i = 0; i < most; ++i) {
      handles.push_back(found.emplace_back(type).get());
      found.back().parts_.push_back(*this);
    }
    found.erase(found.begin() + get_raw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles.data()), found.end());
    return found;
  }

 private:
  Descriptor& set_raw(Name name, cudnnBackendAttributeType_t type, int64_t count, const void* data) {
    check(cudnnBackendSetAttribute(get(), name, type, count, data), "setting an attribute");
    return *this;
  }

  int64_t get_raw(Name name, cudnnBackendAttributeType_t type, int64_t most, void* data) const {
    int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, most, &count, data), "reading an attribute");
    return std::min(count, most);
  }

  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

}  // namespace tessera::cudnn
