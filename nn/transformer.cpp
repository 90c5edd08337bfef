#include <tessera/nn/transformer.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

/// Parameters under a name. The block applies them itself, so that each joins the pass of its neighbour.
class Holder : public Module {
 public:
  explicit Holder(std::string description) : description_(std::move(description)) {}
  std::string describe() const override { return description_; }

  Parameter add_vector(std::string name, int64_t size, double value) {
    return add_parameter(std::move(name), full({size}, value), {.copy = ComputeCopy::none});
  }

  Holder& add_linear(std::string name, int64_t inputs, int64_t outputs, Parameter& weight) {
    Holder& layer = add_module(std::move(name), std::make_shared<Holder>(text("Linear({} => {})", inputs, outputs)));
    weight = layer.add_parameter("weight", small_normal({outputs, inputs}));
    return layer;
  }

 private:
  std::string description_;
};

}  // namespace

TransformerBlock::TransformerBlock(const TransformerBlockOptions& options) : options_(options) {
  const int64_t width = options.width;
  require(width > 0 && options.heads > 0 && width % options.heads == 0 && options.mlp_width > 0,
          "TransformerBlock: the width {} must divide among the {} heads, and mlp_width {} must be positive", width,
          options.heads, options.mlp_width);
  require(0 <= options.stochastic_depth && options.stochastic_depth < 1,
          "TransformerBlock: stochastic_depth is {}, but must lie in [0, 1)", options.stochastic_depth);
  const auto layer_scale = [&](const char* name) {
    if (options.layer_scale == 0) return Parameter();
    return add_module(name, std::make_shared<Holder>("LayerScale")).add_vector("gamma", width, options.layer_scale);
  };

  attention_.norm = &add_module("norm1", std::make_shared<LayerNorm>(width));
  Holder& attn = add_module("attn", std::make_shared<Holder>("Attention"));
  Holder& qkv = attn.add_linear("qkv", width, 3 * width, attention_.inner_weight);
  if (options.qkv_bias) attention_.inner_bias = qkv.add_vector("bias", 3 * width, 0);
  attention_.outer_bias = attn.add_linear("proj", width, width, attention_.outer_weight).add_vector("bias", width, 0);
  attention_.scale = layer_scale("ls1");

  const int64_t hidden = options.mlp_width;
  mlp_.norm = &add_module("norm2", std::make_shared<LayerNorm>(width));
  Holder& mlp = add_module("mlp", std::make_shared<Holder>("Mlp"));
  mlp_.inner_bias = mlp.add_linear("fc1", width, hidden, mlp_.inner_weight).add_vector("bias", hidden, 0);
  mlp_.outer_bias = mlp.add_linear("fc2", hidden, width, mlp_.outer_weight).add_vector("bias", width, 0);
  mlp_.scale = layer_scale("ls2");
}

Tensor TransformerBlock::forward(const Tensor& stream) {
  const OpenSum output = continue_from({stream});
  return add_branch(output.stream, output.branch);
}

TransformerBlock::OpenSum TransformerBlock::continue_from(const OpenSum& input) {
  const Tensor& stream = input.stream;
  const DType dtype = compute_options().dtype;
  DropoutMasks masks = training() && options_.stochastic_depth > 0 ? DropoutMasks(stream.device()) : DropoutMasks();
  const auto norm_of = [&](const Half& half) {
    return PreNorm{half.norm->weight().value(), half.norm->bias().value(), options_.eps, dtype};
  };
  const auto branch_of = [&](const Half& half, const Tensor& inner) {
    return Branch{linear(inner, half.outer_weight.value()), half.outer_bias.value(), half.scale.value(),
                  masks.next(options_.stochastic_depth)};
  };

  const NormedStream first = add_branch_and_norm(stream, input.branch, norm_of(attention_));
  const Tensor qkv = linear(first.normed, attention_.inner_weight.value(),
                            options_.qkv_bias ? attention_.inner_bias.value().to(dtype) : Tensor{});
  const NormedStream second =
      add_branch_and_norm(first.stream, branch_of(attention_, softmax_attention(qkv, options_.heads)), norm_of(mlp_));
  const Tensor hidden =
      activate(linear(second.normed, mlp_.inner_weight.value()), options_.activation, mlp_.inner_bias.value());
  return {second.stream, branch_of(mlp_, hidden)};
}

std::string TransformerBlock::describe() const {
  return text("TransformerBlock({}, {} heads)", options_.width, options_.heads);
}

TransformerBlockOptions block_at(int64_t index, int64_t depth, TransformerBlockOptions last) {
  last.stochastic_depth *= index == 0 ? 0 : static_cast<double>(index) / static_cast<double>(depth - 1);
  return last;
}

PatchEmbedding::PatchEmbedding(int64_t channels, int64_t width, int64_t patch, bool bias)
    : projection_(add_module(
          "proj", std::make_shared<Conv2d>(channels, width, patch, Conv2dOptions{.stride = patch, .bias = bias}))) {}

Tensor PatchEmbedding::forward(const Tensor& images) {
  const Tensor maps = projection_(images);
  const Shape tokens{maps.size(0), maps.size(2) * maps.size(3), maps.size(1)};
  return reshape(permute(maps, {0, 2, 3, 1}), tokens).to(wide(maps.dtype()));
}

Tensor small_normal(const Shape& shape) { return randn(shape) * 0.02; }

}  // namespace tessera::nn
