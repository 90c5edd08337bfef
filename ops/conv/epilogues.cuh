// What a warpgroup does with a tile of a convolution's results, once that lies in shared memory. A thread keeps to the
// same 8 channels in every tile, so their sums stay in its registers until the block ends.
#pragma once

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/conv/hopper_kernels.h>
#include <tessera/ops/hopper/fragments.cuh>
#include <tessera/ops/hopper/warpgroup.cuh>
#include <tessera/ops/norm/batch_norm_kernels.h>

namespace tessera::kernel::hopper {

constexpr int tile_pixels = 128;

/// The result, as a matrix with a row for each pixel.
struct ConvResult {
  bfloat16* values;
  int pixels;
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
  __device__ int64_t offset(int first_pixel) const {
    return int64_t{first_pixel + own_row()} * result.channels + channel();
  }
  /// How many rows there are from this thread's first on.
  __device__ int rows_left(int first_pixel) const {
    return channel() < result.channels ? result.pixels - first_pixel - own_row() : 0;
  }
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

  __device__ void look_ahead(int /*first_pixel*/) const {}

  __device__ void take(int first_pixel) {
    if (count == 0) origin = own.read(0);
    count += max(min(own.result.pixels - first_pixel, int{tile_pixels}), 0);
    const auto centre = tiles::floats_of(origin);
    bfloat16* const to = own.result.values + own.offset(first_pixel);
    const int left = own.rows_left(first_pixel);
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
  static constexpr int batch = 8;
  Share own;
  typename Share::Sums sums[3] = {};

  /// Asks the L2 cache for what `take` will read.
  __device__ void look_ahead(int first_pixel) const {
    const ConvResult& result = own.result;
    const int pixel = first_pixel + threadIdx.x % group_threads;
#pragma unroll
    for (int column = 0; column < Columns; column += box_width) {
      const int64_t at = int64_t{pixel} * result.channels + own.first_channel + column;
      if (pixel >= result.pixels || own.first_channel + column >= result.channels) return;
      if (result.epilogue.add) on_cuda::prefetch_line(result.values + at);
      if (result.epilogue.sums != nullptr) on_cuda::prefetch_line(result.epilogue.norm_input + at);
    }
  }

  __device__ void take(int first_pixel) {
    const ConvEpilogue& e = own.result.epilogue;
    const int channels = own.result.channels;
    const int left = own.rows_left(first_pixel);
    const auto of_channels = [&](TableRow row) {
      return load_optional<8>(left > 0 ? e.table : nullptr, row * channels + own.channel());
    };
    const auto mean = of_channels(mean_row);
    const auto scale = of_channels(scale_row);
    const auto bias = of_channels(bias_row);
    const auto slope = of_channels(slope_row);
#pragma unroll 1
    for (int first = 0; first < min(left, int{tile_pixels}); first += batch * Share::row_step) {
      const int64_t at = own.offset(first_pixel + first);
      const int step = Share::row_step * channels;
      typename Share::Run earlier[batch];
      typename Share::Run inputs[batch];
      unsigned signs[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const bool present = first + i * Share::row_step < left;
        earlier[i] = load_if(present && e.add, own.result.values + at + i * step);
        inputs[i] = load_if(present && e.sums != nullptr, e.norm_input + at + i * step);
        signs[i] = present && e.signs != nullptr ? e.signs[uint64_t(at) / 8 + i * (step / 8)] : 0;
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i * Share::row_step >= left) break;
        auto g = tiles::floats_of(own.read(own.own_row(), first + i * Share::row_step));
        const auto x = tiles::floats_of(inputs[i]);
        if (e.add) each_lane([&](int j) { g[j] += tiles::floats_of(earlier[i])[j]; });
        if (e.signs != nullptr) {
          each_lane([&](int j) {
            if (signs[i] >> j & 1) g[j] *= 0;
          });
        } else if (e.activated) {
          each_lane([&](int j) {
            const float z = fmaf(x[j] - mean[j], scale[j], bias[j]);
            if (z <= 0) sums[2][j] = fmaf(g[j], z, sums[2][j]), g[j] *= slope[j];
          });
        }
        save(own.result.values + at + i * step, tiles::stored_as<bfloat16>(g));
        each_lane([&](int j) { sums[0][j] += g[j], sums[1][j] = fmaf(g[j], x[j] - mean[j], sums[1][j]); });
      }
    }
  }

  __device__ void finish() const {
    if (own.result.epilogue.sums != nullptr) own.write_sums(sums);
  }

  __device__ static void each_lane(const auto& visit) {
    TESSERA_EACH_LANE
    for (int j = 0; j < 8; ++j) visit(j);
  }

  /// As one predicated instruction, which nothing waits for.
  __device__ static typename Share::Run load_if(bool present, const bfloat16* from) {
    uint4 words{};
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
                 : "l"(from), "r"(int{present}));
    return tiles::same_bits<typename Share::Run>(words);
  }
};

}  // namespace tessera::kernel::hopper
