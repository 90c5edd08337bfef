// The Encoding layer of Deep TEN (Zhang, Xue and Dana, 2017), and its parts. It assigns N descriptors x [B, N, D]
// softly to K codewords C [K, D], and sums each codeword's residuals. The codewords have the descriptors' type. The
// scale S [K], distances and assignments are float32 unless that type is float64.
#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// R[b, n, k] = x[b, n] - C[k], as [B, N, K, D].
Tensor residual(const Tensor& x, const Tensor& codewords);
/// |R[b, n, k]|^2, as [B, N, K].
Tensor square_squeeze(const Tensor& residuals);
/// The softmax over K of S[k] * |R[b, n, k]|^2.
Tensor assign(const Tensor& residuals, const Tensor& scale);
/// E[b, k] = the sum over n of A[b, n, k] * R[b, n, k], as [B, K, D].
Tensor aggregate(const Tensor& assignment, const Tensor& residuals);

/// S[k] * |x[b, n] - C[k]|^2, without storing R.
Tensor scaled_l2(const Tensor& x, const Tensor& codewords, const Tensor& scale);
/// `aggregate` without storing R.
Tensor aggregate_residuals(const Tensor& assignment, const Tensor& x, const Tensor& codewords);

/// The descriptors of a feature map [B, D, N] or [B, D, H, W], as [B, N, D]. A channels-last map is not copied.
Tensor descriptors_of(const Tensor& maps);

/// The whole layer, from [B, D, N] or [B, D, H, W] to [B, K, D], in O(B * N * (D + K)) memory.
Tensor encoding(const Tensor& maps, const Tensor& codewords, const Tensor& scale);

}  // namespace tessera
