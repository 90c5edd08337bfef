// The residual stream of a pre-norm transformer, [B, ..., width]. Beside bfloat16 branches the stream and the vectors
// are float32, so that the sum of many small terms is not rounded after each.
#pragma once

#include <tessera/ops/tokens/mask.h>

namespace tessera {

/// What is added to the stream: `stochastic_depth(scale * (x + bias))`. All but `x` are optional.
struct Branch {
  Tensor x;
  Tensor bias;
  Tensor scale;  ///< LayerScale.
  /// Drops whole samples, by their index in the batch of all ranks, and scales the others to keep the mean.
  DropoutMask stochastic_depth;
};

/// The layer norm through which the next branch reads the stream.
struct PreNorm {
  Tensor weight;
  Tensor bias;
  double eps = 1e-5;
  DType dtype = DType::float32;  ///< Of its result, and of the branches.
};

struct NormedStream {
  Tensor stream;
  Tensor normed;
};

Tensor add_branch(const Tensor& stream, const Branch& branch);

/// The same, and the new stream's norm, in one pass. Without `branch.x` the stream is handed on as it is; going on with
/// that handle has the backward pass add its two gradients in the same kernel.
NormedStream add_branch_and_norm(const Tensor& stream, const Branch& branch, const PreNorm& norm);

}  // namespace tessera
