#pragma once

#include <tessera/core/copy.h>
#include <tessera/core/tensor.h>

namespace tessera {

/// The rows of `table` [V, D] that the int64 `tokens` [...] name, as [..., D]. A token outside [0, V) is an error that
/// names it. The gradient is summed in a fixed order.
Tensor embedding(const Tensor& table, const Tensor& tokens);

/// For operators: that gradient, from contiguous `tokens` and `dy`.
void add_to_rows(const Destination& table, const Tensor& tokens, const Tensor& dy);

}  // namespace tessera
