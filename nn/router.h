// The Neural Data Router (Csordás, Irie and Schmidhuber, ICLR 2022).
#pragma once

#include <tessera/nn/geometric_attention.h>
#include <tessera/nn/token_layers.h>

namespace tessera::nn {

/// The defaults are those of the paper's table lookup.
struct RouterOptions {
  int64_t width = 256;
  int64_t hidden = 512;  ///< Of the update's network. The gate's has `width`.
  int64_t heads = 1;
  double dropout = 0.5;
  double key_dropout = 0.1;
  double gate_drop = 0.1;  ///< The chance, in training, that a position keeps its state whatever its gate says.
  bool normalize = false;
};

/// a = LN(h + dropout(attention(h))), g = sigmoid(gate(a)), and h' = (1 - g) h + g LN(update(a)), where `gate` and
/// `update` have one hidden layer each. The gates start nearly closed, so that a position can wait for its turn.
class RouterLayer : public Layer {
 public:
  explicit RouterLayer(const RouterOptions& options = {});

  Tensor forward(const Tensor& state) override { return forward(state, {}); }
  /// Applies the layer `repeats` times to `state` [B, N, width], which is float32 in a bfloat16 model. Where the
  /// optional bool `padding` [B, N] is true, a position is hidden from the others.
  Tensor forward(const Tensor& state, const Tensor& padding, int64_t repeats = 1);
  std::string describe() const override;

  const GeometricAttention& attention() const { return attention_; }

 private:
  RouterOptions options_;
  GeometricAttention& attention_;
  LayerNorm& norm_;
  Linear& update_in_;
  Linear& update_out_;
  LayerNorm& update_norm_;
  Linear& gate_in_;
  Linear& gate_out_;
};

struct RouterNetworkOptions {
  RouterOptions layer;
  int64_t vocabulary = 0;
  int64_t layers = 14;
};

/// Embeds int64 tokens [B, N], applies one `RouterLayer` `layers` times, and gives the state [B, width] of each
/// sequence's last token. Token 0 is the padding that follows it. There is no positional encoding.
class RouterNetwork : public Layer {
 public:
  explicit RouterNetwork(const RouterNetworkOptions& options);
  Tensor forward(const Tensor& tokens) override;
  std::string describe() const override { return text("RouterNetwork({} layers)", layers_); }

 private:
  int64_t layers_;
  Embedding& table_;
  RouterLayer& layer_;
};

}  // namespace tessera::nn
