// The vision transformer (Dosovitskiy et al., 2021), with timm's names and what its published forms need.
#pragma once

#include <optional>

#include <tessera/nn/models/backbone.h>
#include <tessera/nn/transformer.h>
#include <tessera/ops/transformer/positions.h>

namespace tessera::nn {

enum class TokenPool {
  token,  ///< The class token.
  mean    ///< The mean of the patches' tokens.
};

/// The defaults make ViT-B/16.
struct VitOptions {
  TransformerBlockOptions block;  ///< Its stochastic depth is the last block's.
  int64_t depth = 12;
  int64_t patch = 16;
  int64_t channels = 3;
  bool patch_bias = true;
  bool class_token = true;
  int64_t registers = 0;                ///< Further learned tokens, after the class token.
  std::array<int64_t, 2> grid{14, 14};  ///< The rows and columns of patches that the position table has.
  /// How many of the class and register tokens have a row in it too. By default the class token has.
  std::optional<int64_t> prefix_positions;
  Resampling resampling = Resampling::bicubic;  ///< Of the table, for images with another grid.
  bool pre_norm = false;                        ///< A layer norm before the blocks, as CLIP has.
  TokenPool pool = TokenPool::token;
  bool norm_after_pool = false;  ///< The last layer norm is "fc_norm", after pooling, and not "norm" before it.
  int64_t embedding = 0;         ///< Of the neck. With 0 there is none.
};

/// Maps images [B, channels, H, W] of any size to embeddings, which are float32 in a bfloat16 model.
class Vit : public Backbone {
 public:
  explicit Vit(const VitOptions& options = {});
  Tensor forward(const Tensor& images) override;
  std::string describe() const override;

 private:
  int64_t prefix_tokens() const { return (options_.class_token ? 1 : 0) + options_.registers; }
  Tensor tokens_of(const Tensor& images);
  Tensor pooled(const Tensor& tokens);

  VitOptions options_;
  int64_t prefix_positions_;
  Parameter class_token_;
  Parameter registers_;
  Parameter positions_;
  PatchEmbedding* patches_;
  LayerNorm* pre_norm_ = nullptr;
  LayerNorm* norm_;
};

}  // namespace tessera::nn
