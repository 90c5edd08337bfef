// On a GPU a layer is small enough to be bound by its launches, so a pass is ten kernels and the attention's own: the
// products that share an input are joined, and all that lies between two products is one operator.
#include <numbers>

#include <tessera/nn/router.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

constexpr LinearOptions unrounded{.copy = ComputeCopy::none};
constexpr double relu_gain = std::numbers::sqrt2;
constexpr double tanh_gain = 5.0 / 3;

RouterOptions checked(const RouterOptions& options) {
  require(options.hidden > 0, "RouterLayer: hidden is {}, but must be positive", options.hidden);
  require(0 <= options.dropout && options.dropout <= 1 && 0 <= options.gate_drop && options.gate_drop <= 1,
          "RouterLayer: dropout is {} and gate_drop is {}, but both must lie in [0, 1]", options.dropout,
          options.gate_drop);
  return options;
}

std::shared_ptr<GeometricAttention> make_attention(const RouterOptions& options) {
  return std::make_shared<GeometricAttention>(
      GeometricAttentionLayerOptions{options.width, options.heads, options.key_dropout, options.normalize});
}

}  // namespace

RouterLayer::RouterLayer(const RouterOptions& options)
    : options_(checked(options)),
      attention_(add_module("attention", make_attention(options))),
      norm_(add_module("norm", std::make_shared<LayerNorm>(options.width))),
      update_in_(add_module("update_in", xavier_linear(options.width, options.hidden, relu_gain, unrounded))),
      update_out_(add_module("update_out", xavier_linear(options.hidden, options.width, tanh_gain, unrounded))),
      update_norm_(add_module("update_norm", std::make_shared<LayerNorm>(options.width))),
      gate_in_(add_module("gate_in", xavier_linear(options.width, options.width, relu_gain, unrounded))),
      gate_out_(add_module("gate_out", xavier_linear(options.width, options.width, 1, unrounded))) {
  gate_out_.bias().master().fill(-3);
}

Tensor RouterLayer::forward(const Tensor& state, const Tensor& padding, int64_t repeats) {
  const auto [dtype, device] = compute_options();
  require(repeats >= 0, "RouterLayer: repeats is {}, but cannot be negative", repeats);
  const Tensor rows = attention_.rows_of(state);
  require_exactly("RouterLayer", "the state", state, state.shape(), {wide(dtype), device});

  const auto for_product = [this](const Tensor& weight) { return Rounded(weight, compute_options().dtype).narrow; };
  const GeometricAttention::Folded folded = attention_.fold();
  const Tensor both_in = for_product(join_projections({update_in_.weight().value(), gate_in_.weight().value()}));
  const Tensor both_biases = join_projections({update_in_.bias().value(), gate_in_.bias().value()});
  const Tensor update_out = for_product(update_out_.weight().value());
  const Tensor gate_out = for_product(gate_out_.weight().value());
  DropoutMasks masks = training() ? DropoutMasks(device) : DropoutMasks();

  Rounded h(rows, dtype);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    const Tensor read = attention_.attend(folded, h.narrow, {state.size(0), state.size(1)}, padding, masks);
    const Tensor a = norm_.forward(read, {.dropout = masks.next(options_.dropout), .residual = h.wide});
    const std::vector<Tensor> hidden =
        split_projections(linear(a, both_in), both_biases,
                          {{.width = options_.hidden, .relu = true, .dropout = masks.next(options_.dropout)},
                           {.width = options_.width, .relu = true, .dropout = masks.next(options_.dropout)}});
    const CopyGate gate{.state = h.wide,
                        .logits = linear(hidden[1], gate_out),
                        .bias = gate_out_.bias().value(),
                        .closed = masks.next(options_.gate_drop)};
    h = update_norm_.gated(linear(hidden[0], update_out), gate, {.input_bias = update_out_.bias().value()});
  }
  return reshape(h.wide, state.shape());
}

std::string RouterLayer::describe() const {
  return text("RouterLayer({}, hidden {})", options_.width, options_.hidden);
}

RouterNetwork::RouterNetwork(const RouterNetworkOptions& options)
    : layers_(options.layers),
      table_(add_module("table", std::make_shared<Embedding>(options.vocabulary, options.layer.width))),
      layer_(add_module("layer", std::make_shared<RouterLayer>(options.layer))) {}

Tensor RouterNetwork::forward(const Tensor& tokens) {
  require_rank("RouterNetwork", "the input", tokens, 2);
  const Tensor state = layer_.forward(table_(tokens), tokens == 0, layers_);
  const Tensor last = maximum(sum(tokens != 0, {1}) - 1, 0);
  return squeeze(gather(state, 1, expand(reshape(last, {last.numel(), 1, 1}), {last.numel(), 1, state.size(2)})), 1);
}

}  // namespace tessera::nn
