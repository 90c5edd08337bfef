// Laying out a vision transformer's tokens.
#pragma once

#include <array>

#include <tessera/core/tensor.h>

namespace tessera {

/// The forms of PyTorch's `interpolate(mode="bicubic")`. They differ even when enlarging.
enum class Resampling { bicubic, antialiased, aligned_corners };

/// The matrix [to, from] that resamples one axis, in float32 or float64.
Tensor resampling_matrix(int64_t from, int64_t to, Resampling resampling, TensorOptions options = {});

/// Resamples a float32 or float64 table [rows, columns, width] to `size`, which is its new rows and columns.
Tensor resample_grid(const Tensor& table, std::array<int64_t, 2> size, Resampling resampling);

/// Puts the `shared` tokens [1, P, width] before those of each sample of `tokens` [B, N, width].
Tensor prepend_tokens(const Tensor& shared, const Tensor& tokens);

}  // namespace tessera
