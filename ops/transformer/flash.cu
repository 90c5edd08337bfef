// The engine of flash.cuh for any GPU: `cp.async` and `mma`.
#include <tessera/ops/transformer/flash.cuh>

namespace tessera::kernel {
namespace {

using namespace flash;

template <int D>
class WarpEngine {
 public:
  using Tile = SharedRows<tile_tokens, D>;
  struct Stage {
    Tile first;
    Tile second;
    float2 terms[tile_tokens];
  };
  struct Sources {};

  static constexpr int head_size = D;
  static constexpr int shared_bytes = sizeof(Stage[2]);
  static constexpr int forward_blocks = D <= 64 ? 4 : 2;
  static constexpr int query_blocks = forward_blocks;
  static constexpr int key_blocks = D <= 64 ? 3 : 2;
  static constexpr int query_width = 32;
  static constexpr int key_width = D <= 96 ? 32 : 16;

  __device__ WarpEngine(const Place& place, const Sources&, Streamed streamed)
      : place_(place),
        of_queries_(streamed == Streamed::queries_and_doutput),
        first_(place.input(of_queries_ ? queries : keys)),
        second_(of_queries_ ? place.doutput() : place.input(values)) {
    fetch(0);
  }

  template <int Width>
  __device__ void each(const auto& visit) const {
    for (int tile = 0; tile < place_.tiles; ++tile) {
      await_copies();
      if (tile + 1 < place_.tiles) fetch(tile + 1);
      if (place_.first >= first_.rows) continue;
      const Stage& stage = block_memory<Stage[2]>()[tile % 2];
      each_slice<Width>(first_.rows - tile * tile_tokens,
                        [&](auto width, int row, int present) { visit(width, stage, row, present); });
    }
  }

  template <int Width>
  __device__ static WarpSums<Width> dots(const WarpRows<D>& own, const Tile& tile, int row) {
    WarpSums<Width> sums;
    sums.add_dots(own, tile, row);
    return sums;
  }

  template <int Width>
  __device__ static void mix(WarpSums<D>& sums, const WarpRows<Width>& weights, const Tile& tile, int row) {
    sums.add_mixture(weights, tile, row);
  }

  __device__ static void finish(auto&...) {}

 private:
  __device__ void fetch(int tile) const {
    Stage& stage = block_memory<Stage[2]>()[tile % 2];
    stage.first.template fetch<threads>(first_, tile * tile_tokens);
    stage.second.template fetch<threads>(second_, tile * tile_tokens);
    if (of_queries_ && threadIdx.x < tile_tokens / 2)
      copy_later(address(stage.terms + 2 * threadIdx.x), place_.terms() + tile * tile_tokens + 2 * threadIdx.x, true);
  }

  const Place& place_;
  bool of_queries_;
  RowsIn<const bfloat16> first_;
  RowsIn<const bfloat16> second_;
};

/// A head is padded to the next multiple of 32.
template <int D = 32>
void launch_padded(Device device, const FlashAttention& pass) {
  if constexpr (D < widest_flash_head) {
    if (pass.head_size > D) return launch_padded<D + 32>(device, pass);
  }
  launch<WarpEngine<D>>(device, pass, {});
}

}  // namespace

void attend_by_warps(Device device, const FlashAttention& pass) { launch_padded(device, pass); }

}  // namespace tessera::kernel
