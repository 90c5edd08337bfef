#include <algorithm>
#include <span>

#include <tessera/nn/models/resnet.h>
#include <tessera/ops/pool/gem.h>
#include <tessera/ops/pool/pool.h>

namespace tessera::nn {
namespace {

constexpr Conv2dOptions keeping_size(int64_t window, int64_t stride) {
  return {.stride = stride, .padding = window / 2, .bias = false};
}

/// Convolutions, each with its batch norm, beside a shortcut. In a bottleneck the 3x3 one has the stride.
class Block : public Layer {
 public:
  Block(int64_t inputs, int64_t width, int64_t outputs, int64_t stride) {
    if (outputs == width) {
      add_step(inputs, width, 3, stride);
      add_step(width, outputs, 3, 1);
    } else {
      add_step(inputs, width, 1, 1);
      add_step(width, width, 3, stride);
      add_step(width, outputs, 1, 1);
    }
    if (stride == 1 && inputs == outputs) return;
    downsample_ = &add_module("downsample", std::make_shared<Sequential>());
    downsample_->add<Conv2d>(inputs, outputs, 1, keeping_size(1, stride));
    downsample_->add<BatchNorm>(outputs);
  }

  Tensor forward(const Tensor& x) override {
    Tensor y = x;
    for (const Step& step : std::span(steps_).first(steps_.size() - 1))
      y = step.norm.forward(step.conv(y), {.relu = true});
    // The shortcut comes late, so that the first convolution completes the gradient of x, as a strided one cannot fuse.
    const Tensor shortcut = downsample_ != nullptr ? downsample_->forward(x) : x;
    return steps_.back().norm.forward(steps_.back().conv(y), {.residual = shortcut, .relu = true});
  }

  std::string describe() const override { return steps_.size() == 2 ? "BasicBlock" : "Bottleneck"; }

 private:
  struct Step {
    Conv2d& conv;
    BatchNorm& norm;
  };

  void add_step(int64_t inputs, int64_t outputs, int64_t window, int64_t stride) {
    const size_t number = steps_.size() + 1;
    const auto conv = std::make_shared<Conv2d>(inputs, outputs, window, keeping_size(window, stride));
    steps_.push_back({add_module(text("conv{}", number), conv),
                      add_module(text("bn{}", number), std::make_shared<BatchNorm>(outputs))});
  }

  std::vector<Step> steps_;
  Sequential* downsample_ = nullptr;
};

class GemPool : public Layer {
 public:
  explicit GemPool(GemOptions options) : p_(options.p) {
    if (options.learned) learned_ = add_parameter("p", full({1}, options.p), {.copy = ComputeCopy::none});
  }

  Tensor forward(const Tensor& x) override {
    return learned_.defined() ? gem_pool2d(x, learned_.value()) : gem_pool2d(x, p_);
  }

  std::string describe() const override { return "GemPool"; }

 private:
  double p_;
  Parameter learned_;
};

ResNetOptions checked(ResNetOptions options) {
  const Shape& depths = options.depths;
  require(!depths.empty() && depths.size() <= 8 && std::ranges::min(depths) > 0,
          "resnet: the depths {} need a positive value for each of 1 to 8 stages", depths);
  require(options.width > 0 && options.channels > 0, "resnet: the width {} and the channels {} must be positive",
          options.width, options.channels);
  require(options.last_stride == 1 || options.last_stride == 2, "resnet: last_stride is {}, but must be 1 or 2",
          options.last_stride);
  return options;
}

}  // namespace

ResNetOptions resnet_options(int64_t layers) {
  if (layers == 18) return {};
  if (layers == 34 || layers == 50) return {.depths = {3, 4, 6, 3}, .bottleneck = layers == 50};
  if (layers == 101) return {.depths = {3, 4, 23, 3}, .bottleneck = true};
  if (layers == 152) return {.depths = {3, 8, 36, 3}, .bottleneck = true};
  fail("resnet: has 18, 34, 50, 101 or 152 layers, not {}", layers);
}

ResNetBackbone::ResNetBackbone(ResNetOptions options)
    : options_(checked(std::move(options))),
      conv1_(add_module("conv1", std::make_shared<Conv2d>(options_.channels, options_.width, 7, keeping_size(7, 2)))),
      bn1_(add_module("bn1", std::make_shared<BatchNorm>(options_.width))),
      feature_channels_(options_.width) {
  add_backbone_layer(parameters());
  for (size_t index = 0; index < options_.depths.size(); ++index) {
    Sequential& stage = add_module(text("layer{}", index + 1), std::make_shared<Sequential>());
    const int64_t width = options_.width << index;
    const int64_t outputs = options_.bottleneck ? 4 * width : width;
    const int64_t stride = index == 0 ? 1 : index + 1 == options_.depths.size() ? options_.last_stride : 2;
    for (int64_t block = 0; block < options_.depths[index]; ++block) {
      add_block(stage.add<Block>(std::exchange(feature_channels_, outputs), width, outputs, block == 0 ? stride : 1));
    }
  }
}

Tensor ResNetBackbone::feature_maps(const Tensor& images) {
  require(images.rank() == 4 && images.size(1) == options_.channels,
          "resnet: needs a batch of images with {} channels, but got {}", options_.channels, images);
  const Tensor x = bn1_.forward(conv1_(images), {.relu = true});
  return through_blocks(max_pool2d(x, {.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}}));
}

std::string ResNetBackbone::describe() const {
  return text("ResNet(depths {} => {} channels)", options_.depths, feature_channels_);
}

ResNet::ResNet(ResNetOptions options, int64_t classes)
    : ResNetBackbone(std::move(options)),
      fc_(add_module("fc", std::make_shared<Linear>(feature_channels(), classes))) {}

Tensor ResNet::forward(const Tensor& images) { return fc_(global_avg_pool2d(feature_maps(images))); }

ResNetEmbedder::ResNetEmbedder(ResNetOptions options, int64_t embedding, std::optional<GemOptions> gem)
    : ResNetBackbone(std::move(options)) {
  if (gem) gem_ = &add_module("pool", std::make_shared<GemPool>(*gem));
  add_neck(feature_channels(), embedding);
}

Tensor ResNetEmbedder::forward(const Tensor& images) {
  const Tensor maps = feature_maps(images);
  return through_neck(gem_ != nullptr ? gem_->forward(maps) : global_avg_pool2d(maps));
}

}  // namespace tessera::nn
