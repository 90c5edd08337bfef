// The argument checks that operators share. Each error names the operator, what it got and what it needs.
#pragma once

#include <string_view>

#include <tessera/core/tensor.h>

namespace tessera {

inline void require_floating(std::string_view operation, const Tensor& x) {
  require(x.defined() && is_floating(x.dtype()), "{}: needs a floating type, but got {}", operation, x);
}

inline void require_alike(std::string_view operation, const Tensor& a, const Tensor& b) {
  require(a.defined() && b.defined() && a.dtype() == b.dtype() && a.device() == b.device(),
          "{}: needs one type and one device, but got {} and {}", operation, a, b);
}

inline void require_rank(std::string_view operation, std::string_view name, const Tensor& x, int64_t rank) {
  require(x.defined() && x.rank() == rank, "{}: {} needs {} axes, but is {}", operation, name, rank, x);
}

inline void require_exactly(std::string_view operation, std::string_view name, const Tensor& x, const Shape& shape,
                            TensorOptions options) {
  require(x.defined() && x.shape() == shape && x.dtype() == options.dtype && x.device() == options.device,
          "{}: {} must be {}{} on {}, but is {}", operation, name, options.dtype, shape, options.device, x);
}

/// The type and device of the statistics that are taken of `x`.
inline TensorOptions wide_options(const Tensor& x) { return {wide(x.dtype()), x.device()}; }

}  // namespace tessera
