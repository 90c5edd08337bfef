#pragma once

#include <tessera/nn/models/backbone.h>

namespace tessera::nn {

/// The defaults make InsightFace's "mbf". Its "mbf_large" has the blocks (2, 8, 12, 4) at scale 4.
struct MobileFaceNetOptions {
  std::array<int64_t, 4> blocks{1, 4, 6, 2};  ///< Residual blocks at each of the four sizes of the maps.
  int64_t scale = 2;                          ///< Between the blocks there are 64 and then 128 channels, times this.
  int64_t embedding = 512;
  int64_t channels = 3;
  std::array<int64_t, 2> size{112, 112};  ///< The input's height and width.
};

/// MobileFaceNet (Chen et al., 2018), with InsightFace's layout and names: inverted bottlenecks, and a depthwise
/// convolution over the whole map in place of pooling. Its embeddings [B, embedding] are float32 in a bfloat16 model.
class MobileFaceNet : public Backbone {
 public:
  explicit MobileFaceNet(const MobileFaceNetOptions& options = {});
  Tensor forward(const Tensor& images) override;
  std::string describe() const override;

 private:
  MobileFaceNetOptions options_;
  Layer* stem_;
  Layer* widening_;
  Layer* global_;
  Linear* linear_;
  BatchNorm* norm_;
};

}  // namespace tessera::nn
