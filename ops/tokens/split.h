// Several linear layers over one input run as one product. These join their weights, and part their results.
#pragma once

#include <tessera/ops/tokens/mask.h>

namespace tessera {

/// Joins weights, or biases, along axis 0. Zeros after each keep the next one aligned.
Tensor join_projections(const std::vector<Tensor>& parts);

struct ProjectionPart {
  int64_t width = 0;
  bool relu = false;
  DropoutMask dropout;
};

/// Cuts the product `x` [..., columns] with such a joint weight into its `parts` [..., width], of which there may be
/// five. In the same pass it adds the joint `bias`, which is float32 for bfloat16, and applies ReLU and dropout.
std::vector<Tensor> split_projections(const Tensor& x, const Tensor& bias, const std::vector<ProjectionPart>& parts);

}  // namespace tessera
