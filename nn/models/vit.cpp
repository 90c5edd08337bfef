#include <tessera/nn/models/vit.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {

Vit::Vit(const VitOptions& options)
    : options_(options), prefix_positions_(options.prefix_positions.value_or(options.class_token ? 1 : 0)) {
  const auto [rows, columns] = options.grid;
  require(options.depth > 0 && options.patch > 0 && rows > 0 && columns > 0,
          "vit: the depth {}, the patch {} and the grid {} must be positive", options.depth, options.patch,
          Shape{rows, columns});
  require(options.registers >= 0 && 0 <= prefix_positions_ && prefix_positions_ <= prefix_tokens(),
          "vit: prefix_positions is {}, but there are {} class and register tokens", prefix_positions_,
          prefix_tokens());
  require(options.class_token || options.pool != TokenPool::token, "vit: without a class token, pool must be mean");

  const int64_t width = options.block.width;
  const auto add_tokens = [&](const char* name, int64_t count) {
    return count > 0 ? add_parameter(name, small_normal({1, count, width}), {.copy = ComputeCopy::none}) : Parameter();
  };
  class_token_ = add_tokens("cls_token", options.class_token ? 1 : 0);
  registers_ = add_tokens("reg_token", options.registers);
  positions_ = add_tokens("pos_embed", prefix_positions_ + rows * columns);
  patches_ = &add_module("patch_embed",
                         std::make_shared<PatchEmbedding>(options.channels, width, options.patch, options.patch_bias));
  if (options.pre_norm) pre_norm_ = &add_module("norm_pre", std::make_shared<LayerNorm>(width));
  add_backbone_layer(parameters());

  Sequential& blocks = add_module("blocks", std::make_shared<Sequential>());
  for (int64_t index = 0; index < options.depth; ++index) {
    add_block(blocks.add<TransformerBlock>(block_at(index, options.depth, options.block)));
  }
  norm_ = &add_module(options.norm_after_pool ? "fc_norm" : "norm", std::make_shared<LayerNorm>(width));
  end_backbone();
  add_neck(width, options.embedding);
}

Tensor Vit::forward(const Tensor& images) {
  require(images.rank() == 4 && images.size(1) == options_.channels && images.size(2) >= options_.patch &&
              images.size(3) >= options_.patch,
          "vit: needs a batch of images with {} channels and sides of at least {}, but got {}", options_.channels,
          options_.patch, images);
  Tensor tokens = tokens_of(images);
  if (pre_norm_ != nullptr) tokens = pre_norm_->forward(tokens, {.eps = options_.block.eps});
  return through_neck(pooled(through_blocks(tokens)));
}

Tensor Vit::tokens_of(const Tensor& images) {
  const int64_t width = options_.block.width;
  const Tensor table = positions_.value();
  const Tensor grid =
      reshape(slice(table, 1, prefix_positions_, table.size(1)), {options_.grid[0], options_.grid[1], width});
  const Tensor positions =
      resample_grid(grid, {images.size(2) / options_.patch, images.size(3) / options_.patch}, options_.resampling);
  Tensor patches = patches_->forward(images) + reshape(positions, {-1, width});
  if (prefix_tokens() == 0) return patches;

  std::vector<Tensor> learned{class_token_.value(), registers_.value()};
  std::erase_if(learned, [](const Tensor& tokens) { return !tokens.defined(); });
  const Tensor prefix = concatenate(learned, 1);
  std::vector<Tensor> parts;
  if (prefix_positions_ > 0)
    parts.push_back(slice(prefix, 1, 0, prefix_positions_) + slice(table, 1, 0, prefix_positions_));
  if (prefix_positions_ < prefix_tokens()) parts.push_back(slice(prefix, 1, prefix_positions_, prefix_tokens()));
  return prepend_tokens(concatenate(parts, 1), patches);
}

Tensor Vit::pooled(const Tensor& tokens) {
  const auto normed = [&](const Tensor& x) { return norm_->forward(x, {.eps = options_.block.eps}); };
  if (options_.pool == TokenPool::token) return normed(squeeze(slice(tokens, 1, 0, 1), 1));
  const Tensor patches = slice(tokens, 1, prefix_tokens(), tokens.size(1));
  return options_.norm_after_pool ? normed(mean(patches, {1})) : mean(normed(patches), {1});
}

std::string Vit::describe() const {
  return text("Vit({} blocks of {}, patches of {})", options_.depth, options_.block.width, options_.patch);
}

}  // namespace tessera::nn
