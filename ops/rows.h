#pragma once

#include <tessera/core/kernel/geometry.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

/// The rows along the last axis of a contiguous tensor.
inline kernel::Rows rows_of(const Tensor& x) { return {x.numel() == 0 ? 0 : x.numel() / x.size(-1), x.size(-1)}; }

/// The dense `x`, or a copy of it at an address from which packs can be read.
inline Tensor aligned(const Tensor& x) { return kernel::is_aligned(x.raw()) ? x : x.clone(); }

/// Contiguous and aligned. It may be undefined.
inline Tensor aligned_rows(const Tensor& x) { return x.defined() ? aligned(x.contiguous()) : x; }

/// Applies an operator on contiguous rows along any `axis` of `x`.
inline Tensor along_axis(std::string_view name, const Tensor& x, int64_t axis, const auto& on_rows) {
  if (resolve_axis(name, axis, x.shape()) == x.rank() - 1) return on_rows(x.contiguous());
  return transpose(on_rows(transpose(x, axis, -1).contiguous()), axis, -1);
}

}  // namespace tessera
