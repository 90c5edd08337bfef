// The parts that vision transformers share, with timm's names.
#pragma once

#include <tessera/nn/token_layers.h>
#include <tessera/ops/transformer/activation.h>
#include <tessera/ops/transformer/residual.h>

namespace tessera::nn {

struct TransformerBlockOptions {
  int64_t width = 768;
  int64_t heads = 12;
  int64_t mlp_width = 3072;
  bool qkv_bias = true;
  Activation activation = Activation::gelu;
  double eps = 1e-6;
  double layer_scale = 0;       ///< The first value of LayerScale's gains. With 0 there are none.
  double stochastic_depth = 0;  ///< The share of samples that skip a branch in training.
};

/// The pre-norm block: "norm1", "attn" and "ls1", then "norm2", "mlp" and "ls2". It maps the residual stream
/// [B, N, width] to the next, and both are float32 in a bfloat16 model.
class TransformerBlock : public Layer {
 public:
  explicit TransformerBlock(const TransformerBlockOptions& options);
  Tensor forward(const Tensor& stream) override;
  std::string describe() const override;

  /// A stream, and a branch that is still to be added to it.
  struct OpenSum {
    Tensor stream;
    Branch branch;
  };
  /// The same as `forward`, bit for bit, but the last sum is left for the next block to make in the pass of its norm.
  OpenSum continue_from(const OpenSum& input);

 private:
  /// A layer norm, two linear layers with something between them, and LayerScale.
  struct Half {
    LayerNorm* norm;
    Parameter inner_weight;
    Parameter inner_bias;
    Parameter outer_weight;
    Parameter outer_bias;
    Parameter scale;
  };

  TransformerBlockOptions options_;
  Half attention_{};
  Half mlp_{};
};

/// The options of block `index` of `depth`: stochastic depth grows evenly, from 0 in the first to that of `last`.
TransformerBlockOptions block_at(int64_t index, int64_t depth, TransformerBlockOptions last);

/// The convolution "proj", which makes a token of each whole patch: [B, rows * columns, width], float32 in a bfloat16
/// model.
class PatchEmbedding : public Layer {
 public:
  PatchEmbedding(int64_t channels, int64_t width, int64_t patch, bool bias = true);
  Tensor forward(const Tensor& images) override;
  std::string describe() const override { return "PatchEmbedding"; }

 private:
  Conv2d& projection_;
};

/// Normal with a deviation of 0.02, as a transformer's weights and tokens start.
Tensor small_normal(const Shape& shape);

}  // namespace tessera::nn
