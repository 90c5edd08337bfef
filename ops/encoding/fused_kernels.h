// A "weight" is a number per descriptor and codeword. They are kept in tiles of 32 × 32, [B, N / 32, K / 32].
#pragma once

#include <tessera/core/bfloat16.h>
#include <tessera/core/device.h>
#include <tessera/core/kernel/geometry.h>

namespace tessera::kernel {

constexpr int encoding_tile = 32;

struct Codebook {
  const bfloat16* x;  ///< [samples, length, depth]
  const bfloat16* codewords;
  const float* scale;
  int64_t samples;
  int length;
  int depth;
  int codes;

  constexpr int descriptor_tiles() const { return (length + encoding_tile - 1) / encoding_tile; }
  constexpr int code_tiles() const { return (codes + encoding_tile - 1) / encoding_tile; }
};

struct AssignTiles {
  Codebook book;
  bfloat16* assignments;
};

/// The gradients of all that lies before the assignments.
struct AssignTilesGradient {
  Codebook book;
  const bfloat16* assignments;
  const bfloat16* d_result;
  bfloat16* pulls;  ///< Weights: -2 times each distance's gradient, which makes them those of the residuals in dc.
  bfloat16* dx;     ///< Optional.
  float* d_scale;   ///< [samples * descriptor_tiles, codes]
};

/// Each sample's sum over n of weight[n, k] * (x[n] - c[k]). Either for the result, which it writes with the sums of
/// the weights, `masses`; or for the codewords' gradient, from which it takes the result's gradient times `masses`.
struct SumResiduals {
  Codebook book;
  const bfloat16* weights;
  float* masses;  ///< [samples, codes]
  bfloat16* result;
  const bfloat16* d_result;
  float* d_codewords;  ///< [samples, codes, depth]
};

void launch_on_cuda(Device device, const AssignTiles& pass);
void launch_on_cuda(Device device, const AssignTilesGradient& pass);
void launch_on_cuda(Device device, const SumResiduals& pass);

}  // namespace tessera::kernel
