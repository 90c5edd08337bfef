// Tensors over memory that the caller owns.
#pragma once

#include <functional>

#include <tessera/core/tensor.h>

namespace tessera {

struct BorrowOptions {
  Device device = Device::cpu();
  Strides strides;  ///< In elements. Without any, the memory is row-major.
  /// Called once, when the last view of the memory is gone or `borrow` fails. Without it, the caller keeps the memory
  /// alive for so long. Either way, work that is queued on a GPU may still be using it then.
  std::function<void()> release;
};

/// Presents `data`, which is aligned for `dtype`, without a copy. Only calls that name the tensor as their destination
/// write to it.
Tensor borrow(void* data, const Shape& shape, DType dtype, BorrowOptions options = {});

template <class T>
Tensor borrow(T* data, const Shape& shape, BorrowOptions options = {}) {
  return borrow(data, shape, dtype_of<T>(), std::move(options));
}

/// The deleter of borrowed memory, by which a tensor knows that the memory has another user.
struct GiveBack {
  std::function<void()> release;

  void operator()(void* /*data*/) const {
    if (release) release();
  }
};

}  // namespace tessera
