// Which tiles a block of implicit_gemm.sm90.cu makes, and where their pixels lie.
#pragma once

#include <tessera/ops/conv/cut.cuh>

namespace tessera::kernel::hopper {

/// How slabs become tiles. The last two are for a stride of 2.
enum class Flow { same, rolling, gathering, spreading };

/// The output's pixels that a tile stands for, which may be none.
struct PixelRange {
  int first;
  int count;
};

/// The rows that a stage of the ring holds.
struct SlabRows {
  int first_pixel;
  int count;
  PixelRange own;  ///< Those among them that are no other block's or turn's.
};

/// These two take a pixel of the output to one of the input, and say how far on that of a later one lies.
struct SamePixel {
  __device__ unsigned operator()(unsigned pixel) const { return pixel; }
  __device__ int gap(unsigned /*pixel*/, int ahead) const { return ahead; }
};
struct PixelOfPhase {
  const Divisor& width;
  unsigned first;

  __device__ unsigned operator()(unsigned pixel) const {
    return 4 * pixel - 2 * width.divide_small(pixel).rest + first;
  }
  __device__ int gap(unsigned pixel, int ahead) const { return (*this)(pixel + ahead) - (*this)(pixel); }
};

/// A turn makes one tile. The blocks of a cluster have equally many, so the last may lie past the end.
template <Flow Kind>
struct Turns {
  static constexpr int of_round = Kind == Flow::spreading ? Phase::count : 1;
  static constexpr bool strided = Kind == Flow::gathering || Kind == Flow::spreading;
  const Cut& cut;
  int column_tile;
  int first;
  int count;

  __device__ explicit Turns(const Cut& whole) : cut(whole) {
    const int pair = blockIdx.x / cluster_blocks;
    const int leading = pair / cut.column_tiles * cluster_blocks;
    column_tile = pair % cut.column_tiles;
    first = leading + blockIdx.x % cluster_blocks;
    count = of_round * cut.whole_rounds;
    if (start(count, leading) < cut.pixels) count += of_round;
  }

  __device__ int size(int turn) const { return turn < of_round * cut.whole_rounds ? tile_pixels : cut.last_pixels; }
  __device__ int start(int turn, int block) const {
    if (!strided && cut.run_pixels > 0) return block * cut.run_pixels + turn * tile_pixels;
    return round(turn) * cut.blocks * tile_pixels + block * size(turn);
  }
  __device__ PixelRange pixels(int turn) const {
    return {start(turn, first), max(min(cut.pixels - start(turn, first), size(turn)), 0)};
  }
  __device__ static int round(unsigned turn) { return turn / of_round; }
  __device__ static int phase(unsigned turn) { return turn % of_round; }
  __device__ const TapWalk& walk(int turn) const { return cut.walks[phase(turn)]; }

  /// The turns that fetch, and the slabs of one for each box of channels.
  __device__ int fetching() const { return count + (Kind == Flow::rolling ? cut.halo_stages : 0); }
  __device__ int slabs() const { return Kind == Flow::gathering ? cut.phases : 1; }

  __device__ SlabRows rows(int turn, int slab) const {
    const PixelRange tile = pixels(turn);
    if (Kind == Flow::rolling)
      return {tile.first - cut.halo,
              tile_pixels,
              {start(0, first), max(min(cut.pixels - start(0, first), cut.run_pixels), 0)}};
    const int gathered = Phase(slab).down * cut.width.value() + Phase(slab).across;
    const int before = Kind == Flow::gathering ? gathered : Kind == Flow::same ? cut.halo : 0;
    return {tile.first - before, before + size(turn) + (Kind == Flow::gathering ? 0 : cut.halo), tile};
  }

  __device__ auto input_pixels(int phase) const {
    if constexpr (!strided) {
      return SamePixel{};
    } else {
      return PixelOfPhase{cut.width, Phase(phase).down * 2 * cut.width.value() + Phase(phase).across};
    }
  }

  /// A bit for each tap that lies inside the pixel's image.
  __device__ unsigned taps_inside(unsigned pixel) const {
    const auto [line, x] = cut.width.divide_small(pixel);
    const unsigned y = cut.height.divide_small(line).rest;
    return ~((y == 0 ? cut.edges.top : 0) | (y + 1 == cut.height.value() ? cut.edges.bottom : 0) |
             (x == 0 ? cut.edges.left : 0) | (x + 1 == cut.width.value() ? cut.edges.right : 0));
  }

  __device__ bool ends_slab(unsigned tap) const {
    return !strided ? tap == cut.walks[0].last_tap : (tap & by_phase::ends) != 0;
  }

  /// The bytes from a tap's rows to those of the next in the same slab.
  __device__ int to_next(unsigned tap) const {
    if (!strided) return (tap & 0b000'100'100) != 0 ? cut.to_next_line : row_bytes;
    return ((tap & (by_phase::square_break | by_phase::column_break)) != 0 ? cut.to_next_line : 0) +
           (tap == by_phase::square_break ? 0 : row_bytes);
  }
};

}  // namespace tessera::kernel::hopper
