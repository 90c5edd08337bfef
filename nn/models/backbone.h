#pragma once

#include <tessera/nn/layers.h>

namespace tessera::nn {

/// A network of a stem, a row of blocks and an end. It knows which of its parameters are the backbone, which pretrained
/// weights are expected to cover, and how deep each lies.
class Backbone : public Layer {
 public:
  /// By depth: the stem's parameters, each block's, and last those of what ends the backbone, if anything does.
  const std::vector<std::vector<Parameter>>& backbone_layers() const { return layers_; }
  /// The same in one list.
  const std::vector<Parameter>& backbone_parameters() const { return backbone_; }

  /// Keeps only each block's input for the backward pass, which computes the rest again. See `checkpoint`.
  void checkpoint_activations(bool on = true) { checkpoints_ = on; }

 protected:
  /// These declare the backbone, from the input on. A block is a registered module, and a layer of its own.
  void add_backbone_layer(std::vector<Parameter> parameters);
  void add_block(Layer& block);
  /// Makes a last layer of all the parameters so far that are in none.
  void end_backbone();
  Tensor through_blocks(const Tensor& x);

  /// The linear layer "projection" and the batch norm "features", whose names keep a pretrained "fc" or "head" from
  /// being taken for either. An `embedding` of 0 leaves both out.
  void add_neck(int64_t inputs, int64_t embedding);
  /// Gives float32 in a bfloat16 model.
  Tensor through_neck(const Tensor& pooled);

 private:
  std::vector<std::vector<Parameter>> layers_;
  std::vector<Parameter> backbone_;
  std::vector<Layer*> blocks_;
  bool checkpoints_ = false;
  Linear* projection_ = nullptr;
  BatchNorm* neck_norm_ = nullptr;
};

}  // namespace tessera::nn
