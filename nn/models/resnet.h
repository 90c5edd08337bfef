// ResNet (He et al., 2016) with torchvision's and timm's layout and parameter names, so that their weights load.
#pragma once

#include <optional>

#include <tessera/nn/models/backbone.h>

namespace tessera::nn {

struct ResNetOptions {
  std::vector<int64_t> depths{2, 2, 2, 2};  ///< Blocks in each stage; these make ResNet-18.
  bool bottleneck = false;                  ///< Blocks of three convolutions, whose output is four times as wide.
  int64_t width = 64;                       ///< Of the stem and the first stage. Each later stage doubles it.
  int64_t channels = 3;
  int64_t last_stride = 2;  ///< With 1, the last stage keeps the size of the maps.
};

/// ResNet-18, -34, -50, -101 or -152.
ResNetOptions resnet_options(int64_t layers);

/// "conv1", "bn1", and the stages "layer1" onwards. It maps images [B, channels, H, W] of any size to feature maps,
/// which four stages make 32 times smaller. The models below add their own layers beside these names.
class ResNetBackbone : public Backbone {
 public:
  explicit ResNetBackbone(ResNetOptions options = {});
  Tensor forward(const Tensor& images) override { return feature_maps(images); }
  std::string describe() const override;

  Tensor feature_maps(const Tensor& images);
  int64_t feature_channels() const { return feature_channels_; }

 private:
  ResNetOptions options_;
  Conv2d& conv1_;
  BatchNorm& bn1_;
  int64_t feature_channels_;
};

/// The published classifier: average pooling, then "fc" gives logits [B, classes].
class ResNet : public ResNetBackbone {
 public:
  explicit ResNet(ResNetOptions options = {}, int64_t classes = 1000);
  Tensor forward(const Tensor& images) override;

 private:
  Linear& fc_;
};

struct GemOptions {
  double p = 3;
  bool learned = false;  ///< Makes p the parameter "pool.p".
};

/// Pooling, by the mean or by GeM, and then the neck give embeddings [B, embedding], which are float32 in a bfloat16
/// model. An `embedding` of 0 gives the pooled channels.
class ResNetEmbedder : public ResNetBackbone {
 public:
  ResNetEmbedder(ResNetOptions options, int64_t embedding, std::optional<GemOptions> gem = {});
  Tensor forward(const Tensor& images) override;

 private:
  Layer* gem_ = nullptr;
};

}  // namespace tessera::nn
