// The head's own kernels for Hopper GPUs. Each is a GEMM with a fused epilogue, on rows that `Scoring` can take.
#pragma once

#include <span>

#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/margin/update_kernels.h>

namespace tessera::kernel {

/// exp(scale * score - shift), with 0 at each label and at all but the closest of a class's centres, and per sample
/// their sum and their largest logit. Each is stored times its row's factor, since it will meet that row again.
struct Exponentials {
  int samples;  ///< The queries after these are padding.
  int centres;  ///< A tile holds whole classes.
  int64_t first_row;
  const int64_t* label_rows;
  float scale;
  const float* shifts;
  const bool* stale;       ///< [samples]; optional. Unless one is set, nothing is done.
  bfloat16* exponentials;  ///< [count, query_count]
  float* others;           ///< [samples, scoring_parts], like the next.
  float* best;
  /// [scoring_parts, query_count, width]; optional, for one centre and narrow rows: exponentialsᵀ . rows.
  float* mixtures;
};

constexpr int widest_mixed_row = 128;

void launch_on_hopper(Device device, const Scoring& scoring, const Exponentials& pass);

/// One micro-batch's exponentials.
struct StoredExponentials {
  const bfloat16* values;  ///< [count, columns]
  int columns;
};

constexpr int most_micro_batches = 16;
constexpr int factor_alignment = 64;

/// A gradient of `count` rows that is exponentials . factorsᵀ, plus the terms that are chained to each row.
struct GradientFactors {
  int count;
  int width;
  /// [width, factor_columns]: those of the micro-batches side by side, each padded to the alignment.
  const bfloat16* factors;
  int factor_columns;
  const float* row_factors;  ///< [count]; optional: what the exponentials were stored times.
  const int* first_term;     ///< From `ChainTerms`, like the next.
  const int* next_term;
  const float* terms;  ///< [any, width]
  /// Optional: one more row of factors, and for each micro-batch its product alone, [count, micro_batches].
  const bfloat16* side_factors;
  float* side_products;
  int micro_batches;
};

/// Makes `update` from that gradient.
template <class S>
void launch_on_hopper(Device device, const GradientFactors& pass, std::span<const StoredExponentials> batches,
                      const UpdateRows<S>& update);

}  // namespace tessera::kernel
