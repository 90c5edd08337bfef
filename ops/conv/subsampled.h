#pragma once

#include <tessera/core/autograd.h>
#include <tessera/ops/conv/subsampled_kernels.h>
#include <tessera/ops/shape/shape.h>

namespace tessera::conv {

/// The gradient that a 1 × 1 convolution of stride 2 gives its input, as in a shortcut. Three pixels in four are zeros,
/// which need be neither written nor read if the main branch's kernel takes it along.
class SubsampledGradient : public FactoredGradient {
 public:
  /// Those pixels, channels-last.
  explicit SubsampledGradient(Tensor values) : values_(std::move(values)) {}

  /// Null gives zeros.
  template <class T>
  static kernel::Subsampled<T> for_kernel(const SubsampledGradient* gradient) {
    if (gradient == nullptr) return {};
    const Tensor& values = gradient->values_;
    return {values.data<T>(), kernel::Divisor(2 * values.size(3)), static_cast<int>(values.size(1))};
  }

  void materialize(const Destination& to) const override {
    if (!to.add) to.tensor.fill(0);
    store({slice(slice(to.tensor, 2, 0, to.tensor.size(2), 2), 3, 0, to.tensor.size(3), 2), to.add}, values_);
  }

 private:
  Tensor values_;
};

}  // namespace tessera::conv
