#include <cmath>

#include <tessera/core/random.h>
#include <tessera/nn/token_layers.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/tokens/embedding.h>

namespace tessera::nn {

Embedding::Embedding(int64_t tokens, int64_t width)
    : weight_(add_parameter("weight", randn({tokens, width}), {.copy = ComputeCopy::none})) {}

Tensor Embedding::forward(const Tensor& tokens) { return embedding(weight_.value(), tokens); }

std::string Embedding::describe() const {
  return text("Embedding({} => {})", weight_.master().size(0), weight_.master().size(1));
}

LayerNorm::LayerNorm(int64_t width)
    : weight_(add_parameter("weight", ones({width}), {.copy = ComputeCopy::none})),
      bias_(add_parameter("bias", zeros({width}), {.copy = ComputeCopy::none})) {}

Tensor LayerNorm::forward(const Tensor& x, const LayerNormOptions& options) {
  return layer_norm(x, weight_.value(), bias_.value(), options);
}

Rounded LayerNorm::gated(const Tensor& x, const CopyGate& gate, const LayerNormOptions& options) {
  return gated_layer_norm(x, weight_.value(), bias_.value(), gate, options);
}

std::string LayerNorm::describe() const { return text("LayerNorm({})", weight_.master().numel()); }

std::shared_ptr<Linear> xavier_linear(int64_t inputs, int64_t outputs, double gain, LinearOptions options) {
  auto layer = std::make_shared<Linear>(inputs, outputs, options);
  const double bound = gain * std::sqrt(6 / static_cast<double>(inputs + outputs));
  layer->weight().master().copy_from((rand({outputs, inputs}) - 0.5) * (2 * bound));
  return layer;
}

}  // namespace tessera::nn
