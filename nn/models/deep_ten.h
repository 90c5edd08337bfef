#pragma once

#include <tessera/nn/encoding.h>
#include <tessera/nn/models/resnet.h>

namespace tessera::nn {

struct DeepTenOptions {
  int64_t reduced = 128;  ///< The channels that the Encoding layer sees.
  int64_t codewords = 32;
  ScaleInit scale_init = ScaleInit::symmetric;
};

/// Deep TEN (Zhang, Xue and Dana, 2017): a ResNet's feature maps, the 1x1 convolution "reduce" with the batch norm
/// "reduce_bn" and a ReLU, "encoding", and L2 normalisation. It maps images of any size to unit vectors
/// [B, codewords * reduced], which are float32 in a bfloat16 model.
class DeepTen : public ResNetBackbone {
 public:
  explicit DeepTen(ResNetOptions backbone = {}, DeepTenOptions options = {});
  Tensor forward(const Tensor& images) override;
  std::string describe() const override { return "DeepTen on " + ResNetBackbone::describe(); }

 private:
  Conv2d& reduce_;
  BatchNorm& reduce_bn_;
  Encoding& encoding_;
};

}  // namespace tessera::nn
