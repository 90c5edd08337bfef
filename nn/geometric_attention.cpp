#include <cmath>

#include <tessera/nn/geometric_attention.h>
#include <tessera/nn/token_layers.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

/// What `fold` computes with needs no compute copy: it is rounded afterwards.
constexpr ComputeCopy folded_later = ComputeCopy::none;

GeometricAttentionLayerOptions checked(const GeometricAttentionLayerOptions& options) {
  require(options.width > 0 && options.heads > 0 && options.width % options.heads == 0,
          "GeometricAttention: {} heads cannot share the width {} equally", options.heads, options.width);
  require(0 <= options.key_dropout && options.key_dropout <= 1,
          "GeometricAttention: key_dropout is {}, but must lie in [0, 1]", options.key_dropout);
  return options;
}

std::shared_ptr<Linear> square_projection(int64_t width, ComputeCopy copy) {
  return xavier_linear(width, width, 1, {.bias = false, .copy = copy});
}

}  // namespace

/// `q`, `k` and `v` are [B, heads, N, d], and the directions are [B, heads, N].
struct GeometricAttention::Projections {
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor back;
  Tensor front;
};

GeometricAttention::GeometricAttention(const GeometricAttentionLayerOptions& options)
    : options_(checked(options)),
      query_(add_module("query", square_projection(options.width, folded_later))),
      key_(add_module("key", square_projection(options.width, folded_later))),
      value_(add_module("value", square_projection(options.width, folded_later))),
      merge_(add_module("merge", square_projection(options.width, ComputeCopy::rounded))),
      direction_(add_module("direction", std::make_shared<Linear>(options.width, 2 * options.heads,
                                                                  LinearOptions{.copy = folded_later}))),
      query_bias_(add_parameter("query_bias", zeros({options.width}), {.copy = folded_later})),
      alpha_(add_parameter("alpha", full({}, 1 / std::sqrt(options.width / options.heads)), {.copy = folded_later})),
      beta_(add_parameter("beta", ones({}), {.copy = folded_later})),
      gamma_(add_parameter("gamma", zeros({}), {.copy = folded_later})) {}

GeometricAttention::Folded GeometricAttention::fold() const {
  const int64_t heads = options_.heads;
  const auto join = [heads](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& directions) {
    return join_projections({q, k, v, slice(directions, 0, 0, heads), slice(directions, 0, heads, 2 * heads)});
  };
  const Tensor alpha = alpha_.value();
  const Tensor beta = beta_.value();
  const Tensor weight = join(alpha * query_.weight().value(), key_.weight().value(), value_.weight().value(),
                             beta * direction_.weight().value());
  const Tensor none = zeros_like(query_bias_.master());
  return {Rounded(weight, compute_options().dtype).narrow,
          join(alpha * query_bias_.value(), none, none, beta * direction_.bias().value() + gamma_.value()),
          merge_.weight().value()};
}

GeometricAttention::Projections GeometricAttention::project(const Folded& folded, const Tensor& rows,
                                                            const Shape& sequences, DropoutMasks& masks) const {
  const int64_t width = options_.width;
  const int64_t heads = options_.heads;
  const std::vector<Tensor> parts = split_projections(
      linear(rows, folded.weight), folded.bias,
      {{width}, {.width = width, .dropout = masks.next(options_.key_dropout)}, {width}, {heads}, {heads}});
  const auto by_head = [&](const Tensor& part) {
    return transpose(reshape(part, {sequences[0], sequences[1], heads, part.size(1) / heads}), 1, 2);
  };
  return {by_head(parts[0]), by_head(parts[1]), by_head(parts[2]), squeeze(by_head(parts[3]), 3),
          squeeze(by_head(parts[4]), 3)};
}

Tensor GeometricAttention::attend(const Folded& folded, const Tensor& rows, const Shape& sequences,
                                  const Tensor& padding, DropoutMasks& masks) const {
  const auto [q, k, v, back, front] = project(folded, rows, sequences, masks);
  const Tensor read = geometric_attention(
      q, k, v, {.back = back, .front = front, .padding = padding, .scale = 1, .normalize = options_.normalize});
  return linear(reshape(transpose(read, 1, 2), rows.shape()), folded.merge);
}

Tensor GeometricAttention::rows_of(const Tensor& x) const {
  require(x.defined() && x.rank() == 3 && x.size(2) == options_.width, "{}: needs [B, N, {}], but got {}", describe(),
          options_.width, x);
  return reshape(x, {x.size(0) * x.size(1), options_.width});
}

Tensor GeometricAttention::forward(const Tensor& x, const Tensor& padding) {
  const Tensor rows = rows_of(x);
  DropoutMasks masks = training() ? DropoutMasks(x.device()) : DropoutMasks();
  return reshape(attend(fold(), rows, {x.size(0), x.size(1)}, padding, masks), x.shape());
}

Tensor GeometricAttention::weights(const Tensor& x, const Tensor& padding) const {
  const Tensor rows = rows_of(x);
  const int64_t batch = x.size(0);
  const int64_t length = x.size(1);
  DropoutMasks none;
  const auto [q, k, v, back, front] = project(fold(), rows, {batch, length}, none);
  const Tensor keys = arange(length, x.device());
  const Tensor queries = unsqueeze(keys, 1);
  Tensor hidden = keys == queries;
  if (padding.defined()) {
    require_exactly(describe(), "the padding", padding, {batch, length}, {DType::boolean, x.device()});
    hidden = hidden | reshape(padding, {batch, 1, 1, length});
  }
  const Tensor logits = matmul(q, transpose(k)) + where(keys > queries, unsqueeze(front, 3), unsqueeze(back, 3));
  return geometric_attention_activation(logits, {.mask = hidden, .normalize = options_.normalize});
}

std::string GeometricAttention::describe() const {
  return text("GeometricAttention({}x{})", options_.heads, options_.width / options_.heads);
}

}  // namespace tessera::nn
