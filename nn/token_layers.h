// The standard layers over tokens. Their names and first values are as in PyTorch.
#pragma once

#include <tessera/nn/layers.h>
#include <tessera/ops/tokens/layer_norm.h>

namespace tessera::nn {

/// Maps int64 tokens [...] to rows [..., width], which are float32 in a bfloat16 model.
class Embedding : public Layer {
 public:
  Embedding(int64_t tokens, int64_t width);
  Tensor forward(const Tensor& tokens) override;
  std::string describe() const override;

 private:
  Parameter weight_;
};

/// Over the last axis.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(int64_t width);
  Tensor forward(const Tensor& x) override { return forward(x, {}); }
  /// With a bias, dropout and a residual before it, in the same pass.
  Tensor forward(const Tensor& x, const LayerNormOptions& options);
  /// With a copy gate after it.
  Rounded gated(const Tensor& x, const CopyGate& gate, const LayerNormOptions& options = {});
  std::string describe() const override;

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_;
  Parameter bias_;
};

/// A linear layer whose weight starts uniform, with Glorot and Bengio's variance times the square of `gain`.
std::shared_ptr<Linear> xavier_linear(int64_t inputs, int64_t outputs, double gain, LinearOptions options);

}  // namespace tessera::nn
