#include <algorithm>

#include <tessera/core/kernel/geometry.h>
#include <tessera/ops/conv/cut.cuh>
#include <tessera/ops/hopper/hopper.h>

namespace tessera::kernel {
namespace hopper {
namespace {

int tiles_in(int64_t count, int tile) { return static_cast<int>(divide_up(count, tile)); }
int tap_count(const Convolution& conv) { return static_cast<int>(conv.window[0] * conv.window[1]); }

void deal_tiles(Cut& cut, int most_blocks) {
  cut.whole_rounds = (cut.pixels - 1) / (most_blocks * tile_pixels);
  const int rest = cut.pixels - cut.whole_rounds * most_blocks * tile_pixels;
  // Half of a narrow tile would take as long as all of it.
  cut.last_pixels = cut.columns > box_width && 2 * rest <= most_blocks * tile_pixels ? tile_pixels / 2 : tile_pixels;
  cut.blocks = cut.whole_rounds > 0 ? most_blocks : cluster_blocks * tiles_in(rest, cluster_blocks * cut.last_pixels);
}

/// A gradient reads the same filters with their taps reversed.
void order_taps(Cut& cut, const Convolution& conv) {
  if (tap_count(conv) == 1) return;
  for (int place = 0; place < 9; ++place) {
    const int tap = is_strided(conv) ? by_phase::taps[place] : place;
    cut.order[place] = is_backward(conv) ? 8 - tap : tap;
    const auto mark = [&](unsigned& taps, bool outside) { taps |= outside ? 1U << place : 0; };
    const bool looks_back = !is_strided(conv) || !is_backward(conv);
    const bool looks_ahead = !is_strided(conv) || is_backward(conv);
    mark(cut.edges.top, looks_back && tap / 3 == 0);
    mark(cut.edges.left, looks_back && tap % 3 == 0);
    mark(cut.edges.bottom, looks_ahead && tap / 3 == 2);
    mark(cut.edges.right, looks_ahead && tap % 3 == 2);
  }
}

void plan_walks(Cut& cut, const Convolution& conv) {
  const auto walk = [&](int first, int taps, int slabs, int last_slab_taps) {
    return TapWalk{1U << first,      1U << (first + taps - 1), first,         taps,
                   cut.depth * taps, cut.depth * slabs,        last_slab_taps};
  };
  const auto taps_of = [](Phase phase) { return (1 + phase.down) * (1 + phase.across); };
  if (cut.phases == 1) {
    cut.walks[0] = walk(0, tap_count(conv), 1, tap_count(conv));
  } else if (!is_backward(conv)) {
    cut.walks[0] = walk(0, tap_count(conv), cut.phases, taps_of(Phase(cut.phases - 1)));
  } else {
    for (int phase = 0, first = 0; phase < cut.phases; first += cut.walks[phase++].taps)
      cut.walks[phase] = walk(first, taps_of(Phase(phase)), 1, taps_of(Phase(phase)));
  }
}

void size_slabs(Cut& cut, const Convolution& conv, bool has_residual) {
  const int width = static_cast<int>(cut.width.value());
  cut.halo = tap_count(conv) > 1 ? width + 1 : 0;
  cut.to_next_line = (width - (is_strided(conv) ? 1 : 2)) * row_bytes;
  constexpr int tallest_box = 256;
  const int rows = tile_pixels + (is_strided(conv) ? 1 : 2) * cut.halo;
  cut.slab_boxes = tiles_in(rows, tallest_box);
  cut.slab_box_rows = tiles_in(rows, 8 * cut.slab_boxes) * 8;
  cut.slab_bytes = cut.slab_boxes * cut.slab_box_rows * row_bytes;
  cut.residual_offset = has_residual ? cut.slab_bytes : 0;
  cut.slab_bytes += cut.residual_offset;
}

/// The fewer taps a slab serves, the more slabs must be on their way.
void share_pool(Cut& cut, int taps) {
  const int room = pool_boxes(cut.columns) * static_cast<int>(sizeof(Box<64>));
  const int filter_bytes = cut.columns * row_bytes;
  const int steps = cut.depth * taps;
  const auto slabs_beside = [&](int filters) { return (room - filters * filter_bytes) / cut.slab_bytes; };
  if (steps <= most_stages && slabs_beside(steps) >= (taps == 1 || cut.phases > 1 ? 4 : 2)) {
    cut.slab_stages = std::min(slabs_beside(steps), most_stages);
  } else if (taps == 1) {
    cut.slab_stages = room / (cut.slab_bytes + filter_bytes);
  } else {
    cut.slab_stages = std::clamp(slabs_beside(cut.phases > 1 ? 5 : 6), 2, 4);
  }
  cut.filter_stages = std::min((room - cut.slab_stages * cut.slab_bytes) / filter_bytes, most_stages);
  cut.keeps_filters = steps <= cut.filter_stages;
}

/// The sums of the moments depend on which tiles a block takes, so that cannot depend on the prologue.
void consider_rolling(Cut& cut, const Convolution& conv, bool has_residual) {
  const bool pays = cut.halo >= tile_pixels / 4 && cut.whole_rounds >= 2;
  if (!pays || is_strided(conv) || cut.depth > 1 || cut.columns > box_width || cut.halo > tile_pixels) return;
  cut.run_pixels = (cut.whole_rounds + 1) * tile_pixels;
  if (has_residual) return;  // too few stages would fit
  cut.halo_stages = tiles_in(int64_t{2} * cut.halo, tile_pixels);
  cut.slab_boxes = 1;
  cut.slab_box_rows = tile_pixels;
  cut.slab_bytes = tile_pixels * row_bytes;
}

/// A window of one pixel meets only one phase. That would leave the rest of a gradient or of a norm's result unwritten.
bool suits_stride(const Convolution& conv, const ConvPrologue& prologue) {
  if (conv.stride == Convolution::Pair{1, 1}) return true;
  const bool halves = conv.stride == Convolution::Pair{2, 2} && conv.input[0] % 2 == 0 && conv.input[1] % 2 == 0;
  return halves && (tap_count(conv) > 1 || (!is_backward(conv) && prologue.norm_input == nullptr));
}

}  // namespace

Cut cut_of(Device device, const Convolution& conv, const ConvPrologue& prologue) {
  const int64_t summed_channels = is_backward(conv) ? conv.filters : conv.channels;
  Cut cut{.height = Divisor(conv.output[0]),
          .width = Divisor(conv.output[1]),
          .summed_channels = static_cast<int>(summed_channels),
          .depth = tiles_in(summed_channels, box_width),
          .columns = result_channels(conv) <= box_width ? box_width : 2 * box_width,
          .pixels = static_cast<int>(conv.images * conv.output[0] * conv.output[1]),
          .phases = is_strided(conv) && tap_count(conv) > 1 ? Phase::count : 1};
  cut.column_tiles = tiles_in(result_channels(conv), cut.columns);
  const int most_blocks = multiprocessors(device) / cluster_blocks / cut.column_tiles * cluster_blocks;
  if (most_blocks == 0) return cut;
  deal_tiles(cut, most_blocks);
  order_taps(cut, conv);
  plan_walks(cut, conv);
  size_slabs(cut, conv, prologue.residual != nullptr);
  consider_rolling(cut, conv, prologue.residual != nullptr);
  share_pool(cut, tap_count(conv));
  return cut;
}

}  // namespace hopper

bool suits_hopper(Device device, const Convolution& conv, const ConvPrologue& prologue) {
  const int64_t reach = conv.padding[0];
  const bool centred = reach <= 1 && conv.padding[1] == reach && conv.dilation == Convolution::Pair{1, 1} &&
                       conv.window == Convolution::Pair{2 * reach + 1, 2 * reach + 1};
  const bool in_packs = conv.groups == 1 && conv.channels % 8 == 0 && conv.filters % 8 == 0;
  const bool countable = conv.images * conv.input[0] * conv.input[1] < 1 << 30 && reach * conv.input[1] < 1 << 10 &&
                         std::max(conv.channels, conv.filters) < 1 << 20;
  if (conv.pass == ConvPass::filter_gradient || conv.dtype != DType::bfloat16 || !centred || !in_packs || !countable ||
      !hopper::suits_stride(conv, prologue) || !is_hopper(device))
    return false;
  const hopper::Cut cut = hopper::cut_of(device, conv, prologue);
  return cut.blocks > 0 && (cut.keeps_filters || cut.filter_stages >= 3);
}

int64_t hopper_conv_parts(Device device, const Convolution& conv) {
  return int64_t{2} * hopper::cut_of(device, conv, {}).blocks;
}

}  // namespace tessera::kernel
