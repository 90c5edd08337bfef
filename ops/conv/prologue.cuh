// The batch norm before a convolution, applied to a slab where it lies in shared memory. A warpgroup of its own does
// that while the others multiply the slab before, and stores the pixels for whoever else needs them.
#pragma once

#include <tessera/ops/conv/turns.cuh>
#include <tessera/ops/hopper/fragments.cuh>
#include <tessera/ops/norm/batch_norm_kernels.h>

namespace tessera::kernel::hopper {

struct Slab {
  char* memory;
  int residual_offset;  ///< In bytes.
  SlabRows rows;
};

/// A thread's share of a slab: 8 channels of every 16th row. It gives the bits of `ApplyTable`.
class SlabShare {
 public:
  /// Channels past the last are given others' coefficients: their filters are zeros.
  __device__ SlabShare(const ConvPrologue& norm, int channels, int first_channel)
      : norm_(&norm),
        at_{.column = min(first_channel + own_column(), channels - 8), .columns = channels},
        inside_(first_channel + own_column() < channels),
        coefficients_(norm.table, at_) {}

  /// `in_input` is as in turns.cuh.
  __device__ void normalise(const Slab& slab, const auto& in_input) const {
    if (norm_->residual != nullptr) return run<true, true>(slab, in_input);
    norm_->activated ? run<true, false>(slab, in_input) : run<false, false>(slab, in_input);
  }

 private:
  using Run = uint4;  // which the compiler moves as words
  using Values = Pack<bfloat16, 8>;
  static constexpr int lanes = box_width / 8;
  static constexpr int row_step = group_threads / lanes;

  __device__ static int own_row() { return threadIdx.x % group_threads / lanes; }
  __device__ static int own_column() { return threadIdx.x % lanes * 8; }

  template <bool Activated, bool Residual, class Pixels>
  __device__ void run(const Slab& slab, const Pixels& in_input) const {
    const int rows = slab.rows.count;
    const int first_pixel = slab.rows.first_pixel;
    const int first_stored = slab.rows.own.first - first_pixel;
    auto* own = reinterpret_cast<Run*>(reinterpret_cast<Box<row_step>*>(slab.memory)->run(own_row(), own_column()));
    const unsigned stored_rows = inside_ ? slab.rows.own.count : 0;
    const int step = row_step * at_.columns;
    const auto offset_of = [&](int pixel) { return int64_t{pixel} * at_.columns + at_.column; };
    int64_t straight = offset_of(first_pixel + own_row());
    // Shared memory is slow to answer while the tensor cores read it, so several rows are asked for at once.
    constexpr int batch = Residual ? 2 : 4;
#pragma unroll 1
    for (int first = own_row(); first < rows;
         first += batch * row_step, own += batch * group_threads, straight += batch * step) {
      Run inputs[batch];
      Run residuals[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const Run* const from = own + (first + i * row_step < rows ? i * group_threads : 0);
        inputs[i] = *from;
        if constexpr (Residual) residuals[i] = from[slab.residual_offset / sizeof(Run)];
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int row = first + i * row_step;
        if (row >= rows) break;
        auto z = tiles::floats_of(tiles::same_bits<Values>(inputs[i]));
        unsigned signs = 0;
        TESSERA_EACH_LANE
        for (int j = 0; j < 8; ++j) {
          z[j] = coefficients_.normalised(j, z[j]);
          if constexpr (Residual) z[j] += tiles::floats_of(tiles::same_bits<Values>(residuals[i]))[j];
          if (Activated && z[j] <= 0) z[j] *= Residual ? 0 : coefficients_.slope[j], signs |= 1U << j;
        }
        const Run result{tiles::pair_of(z[0], z[1]), tiles::pair_of(z[2], z[3]), tiles::pair_of(z[4], z[5]),
                         tiles::pair_of(z[6], z[7])};
        own[i * group_threads] = result;
        if (static_cast<unsigned>(row - first_stored) >= stored_rows) continue;
        const int64_t at =
            std::is_same_v<Pixels, SamePixel> ? straight + i * step : offset_of(in_input(first_pixel + row));
        __stcs(reinterpret_cast<Run*>(norm_->y + at), result);  // seldom read before the backward pass
        if (Residual && norm_->signs != nullptr) norm_->signs[static_cast<uint64_t>(at) / 8] = signs;
      }
    }
  }

  const ConvPrologue* norm_;
  struct {
    int column;
    int columns;
  } at_;
  bool inside_;
  ChannelPack<float, 8> coefficients_;
};

}  // namespace tessera::kernel::hopper
