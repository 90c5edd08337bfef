#include <algorithm>
#include <cmath>

#include <tessera/nn/models/mobilefacenet.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

/// He et al.'s normal values, by the fan-out.
void start_by_fan_out(const Parameter& weight) {
  const Tensor& values = weight.master();
  const int64_t fan_out = values.numel() / values.size(1);
  values.copy_from(randn(values.shape()) * std::sqrt(2 / static_cast<double>(fan_out)));
}

/// InsightFace keeps the parts of every module in a list called "layers".
class Listed : public Layer {
 public:
  Tensor forward(const Tensor& x) override { return layers(x); }
  Sequential& layers = add_module("layers", std::make_shared<Sequential>());
};

struct ConvUnitOptions {
  std::array<int64_t, 2> window{1, 1};
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t groups = 1;
  bool prelu = true;
};

ConvUnitOptions three_by_three(int64_t stride, int64_t groups) { return {{3, 3}, stride, 1, groups}; }

/// A convolution and its batch norm, which also applies the PReLU or adds the shortcut.
class ConvUnit : public Listed {
 public:
  ConvUnit(int64_t inputs, int64_t outputs, const ConvUnitOptions& options = {})
      : conv_(layers.add<Conv2d>(
            inputs, outputs, options.window,
            Conv2dOptions{
                .stride = options.stride, .padding = options.padding, .bias = false, .groups = options.groups})),
        norm_(layers.add<BatchNorm>(outputs)),
        prelu_(options.prelu ? &layers.add<PReLU>(outputs) : nullptr) {
    start_by_fan_out(conv_.weight());
  }

  Tensor forward(const Tensor& x) override {
    return norm_.forward(conv_(x), prelu_ != nullptr ? prelu_->fused() : Epilogue{});
  }
  Tensor added_to(const Tensor& shortcut, const Tensor& x) { return norm_.forward(conv_(x), {.residual = shortcut}); }
  std::string describe() const override { return "ConvUnit"; }

 private:
  Conv2d& conv_;
  BatchNorm& norm_;
  PReLU* prelu_;
};

/// Widens, filters each channel by itself, and narrows. It has a shortcut unless it halves the maps.
class InvertedBottleneck : public Listed {
 public:
  InvertedBottleneck(int64_t inputs, int64_t inner, int64_t outputs, int64_t stride)
      : widen_(layers.add<ConvUnit>(inputs, inner)),
        depthwise_(layers.add<ConvUnit>(inner, inner, three_by_three(stride, inner))),
        narrow_(layers.add<ConvUnit>(inner, outputs, ConvUnitOptions{.prelu = false})),
        has_shortcut_(stride == 1) {}

  Tensor forward(const Tensor& x) override {
    return narrow_.added_to(has_shortcut_ ? x : Tensor{}, depthwise_(widen_(x)));
  }
  std::string describe() const override { return "InvertedBottleneck"; }

 private:
  ConvUnit& widen_;
  ConvUnit& depthwise_;
  ConvUnit& narrow_;
  bool has_shortcut_;
};

}  // namespace

MobileFaceNet::MobileFaceNet(const MobileFaceNetOptions& options) : options_(options) {
  const auto& [blocks, scale, embedding, channels, size] = options;
  require(std::ranges::min(blocks) > 0 && std::min({scale, embedding, channels, size[0], size[1]}) > 0,
          "mobilefacenet: the blocks {}, the scale {}, the embedding {} and the input {} must be positive",
          Shape(blocks.begin(), blocks.end()), scale, embedding, Shape{channels, size[0], size[1]});
  const int64_t narrow = 64 * scale;
  const int64_t broad = 128 * scale;
  constexpr int64_t last = 512;

  Sequential& layers = add_module("layers", std::make_shared<Sequential>());
  const auto add_residuals = [&](int64_t count, int64_t outer, int64_t inner) {
    Sequential& stage = layers.add<Listed>().layers;
    for (int64_t i = 0; i < count; ++i) add_block(stage.add<InvertedBottleneck>(outer, inner, outer, 1));
  };
  stem_ = &layers.add<ConvUnit>(channels, narrow, three_by_three(2, 1));
  add_backbone_layer(parameters());
  if (blocks[0] == 1) {
    add_block(layers.add<ConvUnit>(narrow, narrow, three_by_three(1, 64)));
  } else {
    add_residuals(blocks[0], narrow, 128);
  }
  add_block(layers.add<InvertedBottleneck>(narrow, 128, narrow, 2));
  add_residuals(blocks[1], narrow, 128);
  add_block(layers.add<InvertedBottleneck>(narrow, 256, broad, 2));
  add_residuals(blocks[2], broad, 256);
  add_block(layers.add<InvertedBottleneck>(broad, 512, broad, 2));
  add_residuals(blocks[3], broad, 256);

  widening_ = &add_module("conv_sep", std::make_shared<ConvUnit>(broad, last));
  Sequential& features = add_module("features", std::make_shared<Listed>()).layers;
  const std::array whole_map{(size[0] + 15) / 16, (size[1] + 15) / 16};
  global_ = &features.add<ConvUnit>(last, last, ConvUnitOptions{.window = whole_map, .groups = last, .prelu = false});
  features.add<Flatten>();
  linear_ = &features.add<Linear>(last, embedding, LinearOptions{.bias = false});
  start_by_fan_out(linear_->weight());
  norm_ = &features.add<BatchNorm>(embedding);
  end_backbone();
}

Tensor MobileFaceNet::forward(const Tensor& images) {
  const Shape expected{options_.channels, options_.size[0], options_.size[1]};
  require(images.rank() == 4 && Shape(images.shape().begin() + 1, images.shape().end()) == expected,
          "mobilefacenet: needs a batch of {} images, but got {}", expected, images);
  const Tensor maps = widening_->forward(through_blocks(stem_->forward(images)));
  return norm_->forward(linear_->forward(flatten(global_->forward(maps), 1)).to(wide(images.dtype())));
}

std::string MobileFaceNet::describe() const {
  return text("MobileFaceNet(blocks {} at scale {} => {})", Shape(options_.blocks.begin(), options_.blocks.end()),
              options_.scale, options_.embedding);
}

}  // namespace tessera::nn
