#include <algorithm>

#include <tessera/core/checkpoint.h>
#include <tessera/nn/models/backbone.h>
#include <tessera/nn/transformer.h>

namespace tessera::nn {

void Backbone::add_backbone_layer(std::vector<Parameter> parameters) {
  backbone_.insert(backbone_.end(), parameters.begin(), parameters.end());
  layers_.push_back(std::move(parameters));
}

void Backbone::add_block(Layer& block) {
  blocks_.push_back(&block);
  add_backbone_layer(block.parameters());
}

void Backbone::end_backbone() {
  std::vector<Parameter> rest = parameters();
  std::erase_if(rest, [&](const Parameter& one) { return std::ranges::find(backbone_, one) != backbone_.end(); });
  add_backbone_layer(std::move(rest));
}

Tensor Backbone::through_blocks(const Tensor& x) {
  TransformerBlock::OpenSum y{x};
  const auto closed = [&] { return y.branch.x.defined() ? add_branch(y.stream, y.branch) : y.stream; };
  for (Layer* block : blocks_) {
    if (auto* transformer = dynamic_cast<TransformerBlock*>(block); transformer != nullptr && !checkpoints_) {
      y = transformer->continue_from(y);
    } else {
      y = {checkpoints_ ? checkpoint(std::ref(*block), closed()) : block->forward(closed())};
    }
  }
  return closed();
}

void Backbone::add_neck(int64_t inputs, int64_t embedding) {
  if (embedding == 0) return;
  projection_ = &add_module("projection", std::make_shared<Linear>(inputs, embedding, LinearOptions{.bias = false}));
  neck_norm_ = &add_module("features", std::make_shared<BatchNorm>(embedding));
}

Tensor Backbone::through_neck(const Tensor& pooled) {
  const DType dtype = compute_options().dtype;
  if (projection_ == nullptr) return pooled.to(wide(dtype));
  return neck_norm_->forward(projection_->forward(pooled.to(dtype)).to(wide(dtype)));
}

}  // namespace tessera::nn
