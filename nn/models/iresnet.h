#pragma once

#include <array>
#include <optional>

#include <tessera/nn/models/backbone.h>

namespace tessera::nn {

struct IResNetOptions {
  std::vector<int64_t> widths{64, 128, 256, 512};  ///< Channels of each stage. Each stage halves the image.
  std::vector<int64_t> depths{3, 4, 14, 3};        ///< Blocks in each stage; these make iResNet-50.
  int64_t embedding = 512;
  double dropout = 0;  ///< Before the last linear layer.
  int64_t channels = 3;
  std::array<int64_t, 2> size{112, 112};  ///< The input's height and width.
  /// If set, the convolutions start normal with this deviation. InsightFace's is 0.1.
  std::optional<double> conv_init_std;
};

/// The improved ResNet of ArcFace (Deng et al., 2019), with InsightFace's parameter names. It maps images
/// [B, channels, height, width] to embeddings [B, embedding], which are float32 in a bfloat16 model.
class IResNet : public Backbone {
 public:
  explicit IResNet(IResNetOptions options = {});
  Tensor forward(const Tensor& images) override;
  std::string describe() const override;

 private:
  IResNetOptions options_;
  Conv2d& conv1_;
  BatchNorm& bn1_;
  PReLU& prelu_;
  BatchNorm* bn2_;
  Linear* fc_;
  BatchNorm* features_;
};

}  // namespace tessera::nn
