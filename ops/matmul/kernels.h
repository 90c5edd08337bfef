#pragma once

#include <compare>

#include <tessera/core/device.h>
#include <tessera/core/dtype.h>

namespace tessera::kernel {

/// How a batch of row-major matrices lies in memory.
struct MatrixLayout {
  int64_t leading;  ///< Elements from one stored row to the next.
  int64_t batch_stride = 0;
  bool transposed = false;  ///< The stored rows are the matrix's columns.

  auto operator<=>(const MatrixLayout&) const = default;
};

/// c = a . b, or c += a . b, for a [m, k] and b [k, n]. No size is 0, and `c` is not transposed.
struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  MatrixLayout a;
  MatrixLayout b;
  MatrixLayout c;
  bool add = false;
  int64_t batch = 1;
  DType input = DType::float32;
  DType output = DType::float32;
  bool biased = false;  ///< On a GPU: a vector like a row of `c`, at a multiple of 16 bytes, is added to each.

  auto operator<=>(const Product&) const = default;
};

/// One product of float or double matrices, on the calling thread.
template <class T>
void multiply_serially(const Product& product, const T* a, const T* b, T* c);

void multiply_on_cpu(const Product& product, const void* a, const void* b, void* c);
void multiply_on_cuda(Device device, const Product& product, const void* a, const void* b, void* c,
                      const void* bias = nullptr);

}  // namespace tessera::kernel
