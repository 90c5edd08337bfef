#pragma once

#include <tessera/nn/models/backbone.h>
#include <tessera/nn/transformer.h>

namespace tessera::nn {

/// The defaults make ViT-S. T has the width 256, B the depth 24, and L that depth and the width 768.
struct FaceVitOptions {
  int64_t width = 512;
  int64_t depth = 12;
  int64_t heads = 8;
  int64_t patch = 9;
  int64_t embedding = 512;
  double stochastic_depth = 0.1;  ///< Of the last block.
  double token_dropout = 0.1;     ///< The share of each image's tokens that skip the blocks in training.
  int64_t channels = 3;
  std::array<int64_t, 2> size{112, 112};  ///< The input's height and width.
};

/// InsightFace's vision transformer (An et al., 2022), with its names. It has no class token: "feature" maps all the
/// tokens to embeddings [B, embedding], which are float32 in a bfloat16 model.
class FaceVit : public Backbone {
 public:
  explicit FaceVit(const FaceVitOptions& options = {});
  Tensor forward(const Tensor& images) override;
  std::string describe() const override;

 private:
  Tensor encode(const Tensor& tokens);
  Tensor encode_some(const Tensor& tokens, int64_t kept);

  FaceVitOptions options_;
  Parameter positions_;
  Parameter mask_token_;
  PatchEmbedding* patches_;
  LayerNorm* norm_;
  std::vector<std::pair<Linear*, BatchNorm*>> feature_;
};

}  // namespace tessera::nn
