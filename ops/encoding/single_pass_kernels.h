#pragma once

#include <tessera/ops/encoding/fused_kernels.h>

namespace tessera::kernel {

/// Either direction in a single pass over x, for a codebook that a block can hold. A block takes one of a sample's
/// `parts`.
struct SinglePass {
  static constexpr int widest = 512;
  static constexpr int most_codes = 32;
  static constexpr int tile = 64;  ///< Descriptors. A part has at least one tile of them.
  Codebook book;
  int parts;
  const bfloat16* d_result;  ///< Null in the forward pass.
  bfloat16* dx;              ///< Optional.
  /// Per sample and part, [codes, depth] of the result; or of the codewords' gradient, and then `most_codes` of the
  /// scale's.
  float* sums;
  bfloat16* result;  ///< In place of `sums`, if there is one part.

  /// On one multiprocessor.
  static constexpr int blocks_at_once(int depth) { return depth > widest / 2 ? 1 : 2; }

  constexpr int sums_per_part() const { return book.codes * book.depth + (d_result != nullptr ? most_codes : 0); }
};

/// Sums [outer, parts, width] over the parts, into one of two types. `width` is a multiple of 8.
struct SumParts {
  const float* terms;
  int64_t outer;
  int64_t parts;
  int width;
  float* wide;
  bfloat16* narrow;
};

void launch_on_hopper(Device device, const SinglePass& pass);
void launch_on_cuda(Device device, const SumParts& pass);

}  // namespace tessera::kernel
