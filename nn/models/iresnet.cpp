#include <algorithm>

#include <tessera/core/random.h>
#include <tessera/nn/models/iresnet.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

std::shared_ptr<Conv2d> conv3x3(int64_t inputs, int64_t outputs, int64_t stride) {
  return std::make_shared<Conv2d>(inputs, outputs, 3, Conv2dOptions{.stride = stride, .padding = 1, .bias = false});
}

class ImprovedBlock : public Layer {
 public:
  ImprovedBlock(int64_t inputs, int64_t width, int64_t stride)
      : bn1_(add_module("bn1", std::make_shared<BatchNorm>(inputs))),
        conv1_(add_module("conv1", conv3x3(inputs, width, 1))),
        bn2_(add_module("bn2", std::make_shared<BatchNorm>(width))),
        prelu_(add_module("prelu", std::make_shared<PReLU>(width))),
        conv2_(add_module("conv2", conv3x3(width, width, stride))),
        bn3_(add_module("bn3", std::make_shared<BatchNorm>(width))) {
    if (stride == 1) return;
    downsample_ = &add_module("downsample", std::make_shared<Sequential>());
    downsample_->add<Conv2d>(inputs, width, 1, Conv2dOptions{.stride = stride, .bias = false});
    downsample_->add<BatchNorm>(width);
  }

  Tensor forward(const Tensor& x) override {
    const Tensor main = conv2_(bn2_.forward(conv1_(bn1_(x)), prelu_.fused()));
    return bn3_.forward(main, {.residual = downsample_ != nullptr ? downsample_->forward(x) : x});
  }

  std::string describe() const override { return "IBlock"; }

 private:
  BatchNorm& bn1_;
  Conv2d& conv1_;
  BatchNorm& bn2_;
  PReLU& prelu_;
  Conv2d& conv2_;
  BatchNorm& bn3_;
  Sequential* downsample_ = nullptr;
};

IResNetOptions checked(IResNetOptions options) {
  const auto positive = [](const Shape& sizes) {
    return !sizes.empty() && std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return size > 0; });
  };
  require(options.widths.size() == options.depths.size() && positive(options.widths) && positive(options.depths),
          "iresnet: the widths {} and the depths {} need one positive value per stage", options.widths, options.depths);
  const Shape input{options.channels, options.size[0], options.size[1]};
  require(positive(input) && options.embedding > 0, "iresnet: the input {} and the embedding {} must be positive",
          input, options.embedding);
  require(0 <= options.dropout && options.dropout < 1, "iresnet: dropout is {}, but must lie in [0, 1)",
          options.dropout);
  return options;
}

}  // namespace

IResNet::IResNet(IResNetOptions options)
    : options_(checked(std::move(options))),
      conv1_(add_module("conv1", conv3x3(options_.channels, options_.widths[0], 1))),
      bn1_(add_module("bn1", std::make_shared<BatchNorm>(options_.widths[0]))),
      prelu_(add_module("prelu", std::make_shared<PReLU>(options_.widths[0]))) {
  add_backbone_layer(parameters());
  int64_t channels = options_.widths[0];
  auto [height, width] = options_.size;
  for (size_t index = 0; index < options_.widths.size(); ++index) {
    Sequential& stage = add_module(text("layer{}", index + 1), std::make_shared<Sequential>());
    for (int64_t block = 0; block < options_.depths[index]; ++block) {
      const int64_t inputs = std::exchange(channels, options_.widths[index]);
      add_block(stage.add<ImprovedBlock>(inputs, channels, block == 0 ? 2 : 1));
    }
    height = (height + 1) / 2;
    width = (width + 1) / 2;
  }
  bn2_ = &add_module("bn2", std::make_shared<BatchNorm>(channels));
  fc_ = &add_module("fc", std::make_shared<Linear>(channels * height * width, options_.embedding));
  features_ = &add_module("features", std::make_shared<BatchNorm>(options_.embedding));
  features_->weight().set_trainable(false);
  end_backbone();
  if (!options_.conv_init_std) return;
  for (const Parameter& parameter : parameters()) {
    const Tensor& weight = parameter.master();
    if (weight.rank() == 4) weight.copy_from(randn(weight.shape()) * *options_.conv_init_std);
  }
}

Tensor IResNet::forward(const Tensor& images) {
  const Shape expected{options_.channels, options_.size[0], options_.size[1]};
  require(images.rank() == 4 && Shape(images.shape().begin() + 1, images.shape().end()) == expected,
          "iresnet: needs a batch of {} images, but got {}", expected, images);
  Tensor x = through_blocks(bn1_.forward(conv1_(images), prelu_.fused()));
  x = fc_->forward(dropout(flatten(bn2_->forward(x), 1), training() ? options_.dropout : 0));
  return features_->forward(x.to(wide(x.dtype())));
}

std::string IResNet::describe() const {
  return text("IResNet(widths {}, depths {} => {})", options_.widths, options_.depths, options_.embedding);
}

}  // namespace tessera::nn
