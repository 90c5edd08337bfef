#pragma once

#include <tessera/nn/layers.h>
#include <tessera/ops/tokens/mask.h>
#include <tessera/ops/tokens/rounded.h>

namespace tessera::nn {

struct GeometricAttentionLayerOptions {
  int64_t width = 256;
  int64_t heads = 1;  ///< They share the width equally.
  double key_dropout = 0.1;
  bool normalize = true;
};

/// Self-attention in which a position reads the nearest other one that matches. Its logits are
/// alpha * (q + query_bias) . dropout(k) + beta * direction + gamma, where each query has one direction for the keys
/// behind it and one for those in front.
class GeometricAttention : public Layer {
 public:
  explicit GeometricAttention(const GeometricAttentionLayerOptions& options = {});

  Tensor forward(const Tensor& x) override { return forward(x, {}); }
  /// `x` is [B, N, width]. Where the optional bool `padding` [B, N] is true, a position is hidden from the others.
  Tensor forward(const Tensor& x, const Tensor& padding);
  /// What each query takes of each key, as [B, heads, N, N], without dropout. It is meant for plotting.
  Tensor weights(const Tensor& x, const Tensor& padding = {}) const;
  std::string describe() const override;

  /// The parameters as the products read them: all five projections as one, with the scalars folded in.
  struct Folded {
    Tensor weight;
    Tensor bias;
    Tensor merge;
  };

  /// `forward` in two steps, for a caller that applies the layer many times and folds once. `rows` is `x` as
  /// [B * N, width], and so is the result; `sequences` is [B, N].
  Folded fold() const;
  Tensor attend(const Folded& folded, const Tensor& rows, const Shape& sequences, const Tensor& padding,
                DropoutMasks& masks) const;

  /// `x` as such rows, once it is checked to be [B, N, width].
  Tensor rows_of(const Tensor& x) const;

 private:
  struct Projections;
  Projections project(const Folded& folded, const Tensor& rows, const Shape& sequences, DropoutMasks& masks) const;

  GeometricAttentionLayerOptions options_;
  Linear& query_;
  Linear& key_;
  Linear& value_;
  Linear& merge_;
  Linear& direction_;  ///< Every head's `back`, then every head's `front`.
  Parameter query_bias_;
  Parameter alpha_;
  Parameter beta_;
  Parameter gamma_;
};

}  // namespace tessera::nn
