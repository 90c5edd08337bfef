// Geometric attention (Csordás, Irie and Schmidhuber, The Neural Data Router, ICLR 2022).
//
// Row i of [..., M, N] is the query at position q = i + offset. It visits the keys outward, right before left:
// q, q + 1, q - 1, q + 2, and so on. A key's weight is the chance that it is the first to match.
#pragma once

#include <optional>
#include <utility>

#include <tessera/core/tensor.h>

namespace tessera {

/// log σ(x) and log σ(-x), for every x, infinities too.
std::pair<Tensor, Tensor> log_sigmoid(const Tensor& x);

/// From an inclusive cumulative sum along each row, the sum of the terms that are visited before each key.
Tensor window_sum(const Tensor& csum, int64_t offset = 0);

struct GeometricActivationOptions {
  Tensor mask;  ///< bool, broadcast to the logits. True hides a key, as if its logit were -∞.
  int64_t pos_offset = 0;
  bool normalize = true;  ///< Divides each row by its sum, or by 1e-12 if that is larger.
};

/// A[j] = σ(z[j]) times the product of 1 - σ(z[k]) over the keys k that are visited before j.
Tensor geometric_attention_activation(const Tensor& logits, const GeometricActivationOptions& options = {});

struct GeometricAttentionOptions {
  Tensor back;     ///< [B, H, M], of any floating type: added to the logits of the keys up to the query's position.
  Tensor front;    ///< Likewise, for the keys after it.
  Tensor padding;  ///< bool [B, N]. True hides a key.
  std::optional<double> scale;  ///< Of q · k; by default 1 / √d.
  int64_t pos_offset = 0;
  bool normalize = true;
  bool hide_diagonal = true;
};

/// The activation of the logits, times `v`, in memory that grows only linearly with the length. `q` is [B, H, M, d],
/// `k` is [B, H, N, d] and `v` is [B, H, N, e]. The result, [B, H, M, e], has its axes ordered in memory as `q` has.
Tensor geometric_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                           const GeometricAttentionOptions& options = {});

}  // namespace tessera
