// How implicit_gemm.sm90.cu cuts a convolution. That depends on the sizes and the card alone.
//
// At a stride of 2 the input is four phases: the images of its even or odd lines and columns, each as large as the
// output. A tap meets one phase at a stride of 1. So an output's tile gathers a slab of each phase, and a tile of the
// output's gradient spreads into a tile of each.
//
// In wide images of few channels the halo is most of a slab. There a block takes a run of adjacent tiles, and the ring
// rolls over their rows: each is fetched once, and a tile's slab is a few stages in a row.
#pragma once

#include <tessera/core/kernel/divisor.h>
#include <tessera/ops/conv/hopper_kernels.h>
#include <tessera/ops/hopper/launch.cuh>

namespace tessera::kernel::hopper {

constexpr int tile_pixels = 128;
constexpr int cluster_blocks = 2;
constexpr int most_stages = 12;
constexpr int row_bytes = box_width * sizeof(bfloat16);

/// The boxes that the rings of slabs and of filters share.
constexpr int pool_boxes(int columns) { return 28 - 4 * columns / box_width; }

/// The phases are numbered so that those of even and of odd numbers have about as many taps: 1, 2, 4 and 2.
struct Phase {
  static constexpr int count = 4;
  int down;
  int across;

  TESSERA_HOST_DEVICE explicit Phase(int number) : down(number / 2), across((number + 1) / 2 % 2) {}
};

/// The order of the taps at a stride of 2: each phase's, line by line. A mask has a bit for each place, from the right.
namespace by_phase {
constexpr int taps[] = {4, 3, 5, 0, 2, 6, 8, 1, 7};
constexpr unsigned ends = 0b10'1000'10'1;
constexpr unsigned square_break = 0b00'0010'00'0;  ///< The next tap lies on the next line, and to the left.
constexpr unsigned column_break = 0b01'0000'00'0;  ///< It lies right below.
}  // namespace by_phase

/// The products that make a tile: for each box of channels, a run of taps. A tap is a bit, in the order of
/// `Cut::order`.
struct TapWalk {
  unsigned first_tap;
  unsigned last_tap;
  int first_place;  ///< In that order.
  int taps;
  int steps;
  int slabs;
  int last_slab_taps;
};

/// The taps that lie outside the image for a pixel on each of its edges.
struct EdgeTaps {
  unsigned top;
  unsigned bottom;
  unsigned left;
  unsigned right;
};

struct Cut {
  Divisor height;  ///< Of the output, like the width.
  Divisor width;
  int summed_channels;
  int depth;  ///< Those in boxes.
  int columns;
  int column_tiles;
  int pixels;
  int whole_rounds;  ///< In which every block has a whole tile.
  int last_pixels;   ///< Of the tiles after those: half as many if that is enough, so that more blocks get one.
  int blocks;        ///< For each tile of columns.
  int run_pixels;    ///< Of a block, if its tiles are adjacent; else 0.
  int halo_stages;   ///< If the ring rolls, the stages that a slab has beyond its first; else 0.
  int phases;        ///< That the taps meet.
  int order[9];      ///< The filters' taps, as they are taken.
  int slab_boxes;
  int slab_box_rows;
  int slab_stages;
  int filter_stages;
  // These follow from the others, but the main loop has no time to work them out.
  TapWalk walks[Phase::count];  ///< One, unless a tile spreads.
  EdgeTaps edges;
  int halo;
  int to_next_line;  ///< The bytes from the last tap of a line to the first of the next, in the widest window.
  int slab_bytes;
  int residual_offset;  ///< In a slab's bytes, if the prologue has a residual; else 0.
  bool keeps_filters;   ///< The ring holds them all, so they are fetched only once.
};

Cut cut_of(Device device, const Convolution& conv, const ConvPrologue& prologue);

inline bool is_backward(const Convolution& conv) { return conv.pass == ConvPass::input_gradient; }
inline bool is_strided(const Convolution& conv) { return conv.stride[0] == 2; }
inline int64_t result_channels(const Convolution& conv) { return is_backward(conv) ? conv.channels : conv.filters; }

}  // namespace tessera::kernel::hopper
