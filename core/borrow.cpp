#include <tessera/core/borrow.h>

namespace tessera {

Tensor borrow(void* data, const Shape& shape, DType dtype, BorrowOptions options) {
  std::shared_ptr<void> memory(data, GiveBack{std::move(options.release)});
  require(data != nullptr || element_count(shape) == 0, "borrow: the address of {}{} is null", dtype, shape);
  require(reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0,
          "borrow: the address of {}{} must be a multiple of {}; copy the values to memory that is aligned", dtype,
          shape, size_of(dtype));
  if (options.strides.empty()) options.strides = contiguous_strides(shape);
  return {std::move(memory), shape, std::move(options.strides), {dtype, options.device}};
}

}  // namespace tessera
