// Of batch norm's four passes over memory, two only take sums. The kernel before each can take them on its way, with
// no change to the model: going forward it leaves them on its result, and going backward it hands them to the norm
// whose gradient it completes. In a graph, the convolution after a norm can also take over the pass that writes its
// result.
#pragma once

#include <optional>

#include <tessera/core/autograd.h>

namespace tessera {

/// `sums` is [2 or 4, channels, parts], over parts of the rows of the channels-last `x`: the sum of x - origin, and of
/// its square; then the origin and the number of rows. Without those two, the origin is the first row of `x`.
void leave_moments(const Tensor& x, const Tensor& sums);
/// The `sums` that were left on the channels-last `x`; undefined if there are none.
Tensor find_moments(const Tensor& x);

/// The pass that writes a batch norm's result. The tensors are channels-last.
struct NormPass {
  Tensor x;
  Tensor residual;
  Tensor table;
  bool activated;
  Tensor y;
  Tensor signs;    ///< Optional: see `NormBelow`.
  Tensor moments;  ///< Optional: those of `y`, for `leave_moments`.

  void operator()() const;
};

/// The pass that has yet to write `y`, if `other`, which the caller also reads, is no part of that. The caller must run
/// it or do its work. It is in bfloat16 and aligned, takes no moments, and has a residual only under ReLU.
std::optional<NormPass> take_norm_pass(const Tensor& y, const Tensor& other);

/// What a batch norm's gradient needs for its sums. The tensors are channels-last.
struct NormBelow {
  Tensor x;
  Tensor table;
  bool activated;
  /// Under ReLU with a residual: a byte for each 8 channels, with a bit where the activation's input is not positive.
  Tensor signs;
  /// To be given the sums [3, channels, parts] of `SumGradients`. The gradient must then be the one before the
  /// activation.
  Tensor* sums;
};

/// The norm that made an input, if that input's gradient is about to be complete.
std::optional<NormBelow> norm_below(const Backward& backward, size_t input);

}  // namespace tessera
