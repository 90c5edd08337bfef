// What a warpgroup does with a tile of a convolution's results, once that lies in shared memory. A thread keeps to the
// same 8 channels in every tile, so their sums stay in its registers until the block ends.
#pragma once

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/conv/turns.cuh>
#include <tessera/ops/hopper/fragments.cuh>
#include <tessera/ops/hopper/warpgroup.cuh>
#include <tessera/ops/norm/batch_norm_kernels.h>

namespace tessera::kernel::hopper {

/// The result, as a matrix with a row for each pixel.
struct ConvResult {
  bfloat16* values;
  int channels;
  ConvEpilogue epilogue;
};

/// A thread's share of the tiles.
template <int Columns>
struct TileShare {
  static constexpr int lanes = Columns / 8;
  static constexpr int row_step = group_threads / lanes;
  static constexpr int rows = tile_pixels / row_step;
  using Run = Pack<bfloat16, 8>;
  using Sums = Pack<float, 8>;
  using Staged = Box<64>[2][Columns / box_width];

  const ConvResult& result;
  Staged& staged;
  int barrier;
  int first_channel;
  int part;
  int parts;

  __device__ static int own_row() { return threadIdx.x % group_threads / lanes; }
  __device__ static int own_column() { return threadIdx.x % lanes * 8; }
  __device__ int channel() const { return first_channel + own_column(); }
  __device__ int64_t offset(int pixel) const { return int64_t{pixel} * result.channels + channel(); }
  /// How many rows there are from this thread's first on.
  __device__ int rows_left(PixelRange tile) const { return channel() < result.channels ? tile.count - own_row() : 0; }
  __device__ void meet() const { hopper::meet(barrier, group_threads); }

  /// `skipped` is a multiple of 8.
  __device__ Run read(int row, int skipped = 0) const {
    const Box<64>& box = staged[skipped / 64][own_column() / box_width];
    return *reinterpret_cast<const Run*>(box.run(row, own_column() % box_width) + skipped % 64 * box_width);
  }

  __device__ void write_plane(int plane, int column, float value) const {
    const int64_t at = int64_t{plane} * result.channels + first_channel + column;
    if (first_channel + column < result.channels) result.epilogue.sums[at * parts + part] = value;
  }

  /// Adds up the threads' sums, in a fixed order, as the first planes.
  template <int Planes>
  __device__ void write_sums(const Sums (&sums)[Planes]) const {
    auto& all = reinterpret_cast<float(&)[Planes][row_step][Columns]>(staged);
    meet();
#pragma unroll
    for (int plane = 0; plane < Planes; ++plane)
      reinterpret_cast<Sums&>(all[plane][own_row()][own_column()]) = sums[plane];
    meet();
    const int column = threadIdx.x % group_threads;
    if (column >= Columns) return;
#pragma unroll
    for (int plane = 0; plane < Planes; ++plane) {
      float total = 0;
#pragma unroll
      for (int row = 0; row < row_step; ++row) total += all[plane][row][column];
      write_plane(plane, column, total);
    }
  }
};

/// Stores an output, and sums its moments about the first pixel that the group meets.
template <int Columns>
struct OutputEpilogue {
  using Share = TileShare<Columns>;
  Share own;
  typename Share::Run origin{};
  typename Share::Sums sums[2] = {};
  int count = 0;

  __device__ void take(PixelRange tile) {
    if (count == 0) origin = own.read(0);
    count += tile.count;
    const auto centre = tiles::floats_of(origin);
    bfloat16* const to = own.result.values + own.offset(tile.first + own.own_row());
    const int left = own.rows_left(tile);
    typename Share::Run runs[Share::rows];
#pragma unroll
    for (int i = 0; i < Share::rows; ++i) runs[i] = own.read(own.own_row(), i * Share::row_step);
#pragma unroll
    for (int i = 0; i < Share::rows; ++i) {
      if (i * Share::row_step >= left) break;
      save(to + i * Share::row_step * own.result.channels, runs[i]);
      if (own.result.epilogue.sums == nullptr) continue;
      const auto values = tiles::floats_of(runs[i]);
      TESSERA_EACH_LANE
      for (int j = 0; j < 8; ++j) {
        const float offset = values[j] - centre[j];
        sums[0][j] += offset;
        sums[1][j] = fmaf(offset, offset, sums[1][j]);
      }
    }
  }

  __device__ void finish() const {
    if (own.result.epilogue.sums == nullptr) return;
    own.write_sums(sums);
    if (own.own_row() != 0) return;
    TESSERA_EACH_LANE
    for (int j = 0; j < 8; ++j) {
      own.write_plane(2, own.own_column() + j, tiles::floats_of(origin)[j]);
      own.write_plane(3, own.own_column() + j, static_cast<float>(count));
    }
  }
};

/// Completes an input's gradient, takes it back through the activation of the norm that made that input, and sums it
/// as `SumGradients` does.
template <int Columns>
struct GradientEpilogue {
  using Share = TileShare<Columns>;
  enum class Below { nothing, norm, activation, signs };
  enum class Earlier { nothing, dense, subsampled };
  static constexpr int batch = 8;
  Share own;
  typename Share::Sums sums[3] = {};

  /// Asks the L2 cache for what `take` will read. `in_input` is as in turns.cuh.
  __device__ void look_ahead(PixelRange tile, const auto& in_input) const {
    const ConvResult& result = own.result;
    const ConvEpilogue& e = result.epilogue;
    const int row = threadIdx.x % group_threads;
    const unsigned pixel = in_input(tile.first + row);
#pragma unroll
    for (int column = own.first_channel; column < own.first_channel + Columns; column += box_width) {
      if (row >= tile.count || column >= result.channels) return;
      const int64_t at = int64_t{pixel} * result.channels + column;
      if (e.add) on_cuda::prefetch_line(result.values + at);
      if (e.sums != nullptr) on_cuda::prefetch_line(e.norm_input + at);
      if (e.subsampled.has(pixel)) on_cuda::prefetch_line(e.subsampled.row(pixel) + column);
    }
  }

  /// Each instruction here delays the other group's products, so every case has code of its own.
  __device__ void take(PixelRange tile, const auto& in_input) {
    const ConvEpilogue& e = own.result.epilogue;
    const auto take_for = [&]<Below Kind>() {
      if (e.subsampled.values != nullptr) return take_as<Kind, Earlier::subsampled>(tile, in_input);
      e.add ? take_as<Kind, Earlier::dense>(tile, in_input) : take_as<Kind, Earlier::nothing>(tile, in_input);
    };
    if (e.sums == nullptr) return take_for.template operator()<Below::nothing>();
    if (e.signs != nullptr) return take_for.template operator()<Below::signs>();
    e.activated ? take_for.template operator()<Below::activation>() : take_for.template operator()<Below::norm>();
  }

  template <Below Kind, Earlier Term>
  __device__ void take_as(PixelRange tile, const auto& in_input) {
    constexpr bool adds = Term != Earlier::nothing;
    const ConvEpilogue& e = own.result.epilogue;
    const int channels = own.result.channels;
    const int left = own.rows_left(tile);
    if (left <= 0) return;
    const auto of_channels = [&](TableRow row) {
      return Kind != Below::nothing ? load<8>(e.table + row * channels + own.channel()) : typename Share::Sums{};
    };
    const auto mean = of_channels(mean_row);
    const auto scale = of_channels(scale_row);
    const auto bias = of_channels(bias_row);
    const auto slope = of_channels(slope_row);
#pragma unroll 1
    for (int first = 0; first < left; first += batch * Share::row_step) {
      const int first_pixel = tile.first + own.own_row() + first;
      const auto pixel = [&](int i) { return in_input(first_pixel + i * Share::row_step); };
      const int64_t at = own.offset(pixel(0));
      const auto gap = [&](int i) { return in_input.gap(first_pixel, i * Share::row_step); };
      typename Share::Run products[batch];
      typename Share::Run earlier[batch];
      typename Share::Run inputs[batch];
      unsigned signs[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const bool present = first + i * Share::row_step < left;
        if (Term == Earlier::dense) earlier[i] = load_if(present, own.result.values + at + gap(i) * channels);
        if (Term == Earlier::subsampled)
          earlier[i] = load_if(present && e.subsampled.has(pixel(i)), e.subsampled.row(pixel(i)) + own.channel());
        if (Kind != Below::nothing) inputs[i] = load_if(present, e.norm_input + at + gap(i) * channels);
        if (Kind == Below::signs) signs[i] = present ? e.signs[uint64_t(at) / 8 + gap(i) * (channels / 8)] : 0;
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) products[i] = own.read(own.own_row(), first + i * Share::row_step);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i * Share::row_step >= left) break;
        auto g = tiles::floats_of(products[i]);
        TESSERA_EACH_LANE
        for (int j = 0; j < 8; ++j) {
          if constexpr (adds) g[j] += tiles::floats_of(earlier[i])[j];
          if constexpr (Kind != Below::nothing) {
            const float centred = tiles::floats_of(inputs[i])[j] - mean[j];
            const float z = fmaf(centred, scale[j], bias[j]);
            if (Kind == Below::activation && z <= 0) sums[2][j] = fmaf(g[j], z, sums[2][j]), g[j] *= slope[j];
            if (Kind == Below::signs && signs[i] >> j & 1) g[j] *= 0;
            sums[0][j] += g[j];
            sums[1][j] = fmaf(g[j], centred, sums[1][j]);
          }
        }
        constexpr bool changed = adds || Kind == Below::activation || Kind == Below::signs;
        save(own.result.values + at + gap(i) * channels, changed ? tiles::stored_as<bfloat16>(g) : products[i]);
      }
    }
  }

  __device__ void finish() const {
    if (own.result.epilogue.sums != nullptr) own.write_sums(sums);
  }

  __device__ static typename Share::Run load_if(bool present, const bfloat16* from) {
    return tiles::same_bits<typename Share::Run>(tiles::load_if<tiles::Reading::changing>(present, from));
  }
};

}  // namespace tessera::kernel::hopper
