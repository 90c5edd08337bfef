#pragma once

#include <array>
#include <optional>

#include <tessera/ops/conv/conv.h>
#include <tessera/ops/conv/kernels.h>
#include <tessera/ops/conv/subsampled.h>
#include <tessera/ops/norm/neighbours.h>

namespace tessera::conv {

/// One pass's three tensors, as the kernels take them.
class Pass {
 public:
  /// The tensor that `pass` names has `shape`. If its own argument is defined, it is where that goes.
  Pass(kernel::ConvPass pass, const Shape& shape, std::array<Tensor, 3> tensors, const ConvOptions& options);

  Device device() const { return given_.device; }
  const kernel::Convolution& problem() const { return conv_; }
  const Tensor& result() const;
  bool is_empty() const { return tensors_[0].numel() == 0 || tensors_[1].numel() == 0; }

  /// On the CPU, or by cuDNN.
  Tensor run() const;

 private:
  std::array<Tensor, 3> tensors_;
  TensorOptions given_;
  kernel::Convolution conv_{};
};

/// Whether it is aligned and channels-last.
bool can_write_to(const Tensor& gradient);

/// What else a kernel of our own does with an input's gradient.
struct GradientExtras {
  bool add = false;
  const SubsampledGradient* subsampled = nullptr;  ///< To add instead.
  const Backward* backward = nullptr;  ///< If it is the gradient of this one's input 0, which a norm may have made.
};

// These run our own kernel if it suits the pass and is the faster, and say whether they did. They need CUDA.

/// If so, it has also done `norm`, which is yet to write the input.
bool own_output(const Pass& pass, const std::optional<NormPass>& norm);
bool own_input_gradient(const Pass& pass, const GradientExtras& extras);
bool own_filter_gradient(const Pass& pass, const Destination& to);

}  // namespace tessera::conv
