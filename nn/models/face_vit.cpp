#include <algorithm>

#include <tessera/nn/models/face_vit.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

/// Each sample's tokens [B, N, width] at its `indices` [B, K].
Tensor pick_tokens(const Tensor& tokens, const Tensor& indices) {
  return gather(tokens, 1, expand(unsqueeze(indices, 2), {indices.size(0), indices.size(1), tokens.size(2)}));
}

/// The indices that sort each row, smallest first.
Tensor ascending_order(const Tensor& rows) { return topk(-rows.to(DType::float32), rows.size(1)).indices; }

}  // namespace

FaceVit::FaceVit(const FaceVitOptions& options) : options_(options) {
  const auto [height, breadth] = options.size;
  require(options.depth > 0 && options.embedding > 0, "face_vit: the depth {} and the embedding {} must be positive",
          options.depth, options.embedding);
  require(0 < options.patch && options.patch <= std::min(height, breadth),
          "face_vit: patches of {} do not fit in images of {}", options.patch, Shape{height, breadth});
  require(0 <= options.token_dropout && options.token_dropout < 1,
          "face_vit: token_dropout is {}, but must lie in [0, 1)", options.token_dropout);

  const int64_t width = options.width;
  const int64_t tokens = (height / options.patch) * (breadth / options.patch);
  positions_ = add_parameter("pos_embed", small_normal({1, tokens, width}), {.copy = ComputeCopy::none});
  patches_ = &add_module("patch_embed", std::make_shared<PatchEmbedding>(options.channels, width, options.patch));
  add_backbone_layer(parameters());

  const TransformerBlockOptions block{.width = width,
                                      .heads = options.heads,
                                      .mlp_width = 4 * width,
                                      .qkv_bias = false,
                                      .activation = Activation::relu6,
                                      .eps = 1e-5,
                                      .stochastic_depth = options.stochastic_depth};
  Sequential& blocks = add_module("blocks", std::make_shared<Sequential>());
  for (int64_t index = 0; index < options.depth; ++index) {
    add_block(blocks.add<TransformerBlock>(block_at(index, options.depth, block)));
  }

  norm_ = &add_module("norm", std::make_shared<LayerNorm>(width));
  mask_token_ = add_parameter("mask_token", small_normal({1, 1, width}), {.copy = ComputeCopy::none});
  Sequential& feature = add_module("feature", std::make_shared<Sequential>());
  for (const auto& [inputs, outputs] : {std::pair{tokens * width, width}, {width, options.embedding}}) {
    Linear& layer = feature.add<Linear>(inputs, outputs, LinearOptions{.bias = false});
    layer.weight().master().copy_from(small_normal({outputs, inputs}));
    feature_.emplace_back(&layer, &feature.add<BatchNorm>(outputs, BatchNormLayerOptions{.eps = 2e-5}));
  }
  end_backbone();
}

Tensor FaceVit::forward(const Tensor& images) {
  const Shape expected{options_.channels, options_.size[0], options_.size[1]};
  require(images.rank() == 4 && Shape(images.shape().begin() + 1, images.shape().end()) == expected,
          "face_vit: needs a batch of {} images, but got {}", expected, images);
  const Tensor tokens = patches_->forward(images) + positions_.value();
  const auto count = static_cast<double>(tokens.size(1));
  const auto kept = static_cast<int64_t>(std::max(count * (1 - options_.token_dropout), 1.0));
  Tensor x = flatten(training() && kept < tokens.size(1) ? encode_some(tokens, kept) : encode(tokens), 1);
  for (const auto& [layer, norm] : feature_) x = norm->forward(layer->forward(x.to(images.dtype())).to(x.dtype()));
  return x;
}

Tensor FaceVit::encode(const Tensor& tokens) { return norm_->forward(through_blocks(tokens)); }

/// Shuffles each sample's tokens and encodes the first `kept`. The mask token then stands in the others' places.
Tensor FaceVit::encode_some(const Tensor& tokens, int64_t kept) {
  const int64_t samples = tokens.size(0);
  const Tensor order = ascending_order(rand({samples, tokens.size(1)}, {.device = tokens.device()}));
  const Tensor encoded = encode(pick_tokens(tokens, slice(order, 1, 0, kept)));
  const Tensor masks = expand(mask_token_.value(), {samples, tokens.size(1) - kept, options_.width});
  return pick_tokens(concatenate({encoded, masks}, 1), ascending_order(order));
}

std::string FaceVit::describe() const {
  return text("FaceVit({} blocks of {} => {})", options_.depth, options_.width, options_.embedding);
}

}  // namespace tessera::nn
