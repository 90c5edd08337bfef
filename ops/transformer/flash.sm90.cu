// The engine of flash.cuh for Hopper and the usual head size: TMA and `wgmma`. A block is one warpgroup, and several
// blocks on a multiprocessor fill each other's gaps.
#include <tessera/ops/hopper/product.cuh>
#include <tessera/ops/transformer/flash.cuh>

namespace tessera::kernel {
namespace {

using namespace flash;
using hopper::Box;

class GroupEngine {
 public:
  static constexpr int stages = 3;
  struct Sources {
    CUtensorMap qkv;
    CUtensorMap doutput;
  };
  struct Memory {
    Box<tile_tokens> boxes[stages][2];
    float2 terms[stages][tile_tokens];
    hopper::Barrier filled[stages];
  };
  struct Stage {
    const Box<tile_tokens>& first;
    const Box<tile_tokens>& second;
    const float2* terms;
  };

  static constexpr int head_size = hopper_flash_head;
  static constexpr int shared_bytes = sizeof(Memory);
  static constexpr int forward_blocks = 4;
  static constexpr int query_blocks = 4;
  static constexpr int key_blocks = 3;
  static constexpr int query_width = 32;
  static constexpr int key_width = 32;

  __device__ GroupEngine(const Place& place, const Sources& sources, Streamed streamed)
      : place_(place), sources_(sources), of_queries_(streamed == Streamed::queries_and_doutput) {
    if (threadIdx.x != 0) return;
    for (hopper::Barrier& barrier : memory().filled) barrier.expect_arrivals(1);
    hopper::publish_writes();
    for (int tile = 0; tile < stages && tile < place.tiles; ++tile) fetch(tile, tile);
  }

  template <int Width>
  __device__ void each(const auto& visit) const {
    __syncthreads();
    for (int tile = 0; tile < place_.tiles; ++tile) {
      const int slot = tile % stages;
      memory().filled[slot].wait(tile / stages % 2);
      const Stage stage{memory().boxes[slot][0], memory().boxes[slot][1], memory().terms[slot]};
      each_slice<Width>(place_.pass.tokens - tile * tile_tokens,
                        [&](auto width, int row, int present) { visit(width, stage, row, present); });
      if (tile + stages >= place_.tiles) continue;
      __syncthreads();
      if (threadIdx.x == 0) fetch(tile + stages, slot);
    }
  }

  template <int Width>
  __device__ static WarpSums<Width> dots(const WarpRows<head_size>& own, const Box<tile_tokens>& tile, int row) {
    WarpSums<Width> sums;
    hopper::open_batch();
#pragma unroll
    for (int step = 0; step < head_size / 16; ++step)
      as_product(sums).start_step(own.steps[step], from_row(tile, row), step, step > 0);
    hopper::close_batch();
    return sums;
  }

  template <int Width>
  __device__ static void mix(WarpSums<head_size>& sums, const WarpRows<Width>& weights, const Box<tile_tokens>& tile,
                             int row) {
    hopper::open_batch();
#pragma unroll
    for (int step = 0; step < Width / 16; ++step)
      as_product(sums).start_step(weights.steps[step], hopper::Transposed{from_row(tile, row)}, step, true);
    hopper::close_batch();
  }

  __device__ static void finish(auto&... sums) { (as_product(sums).finish(), ...); }

 private:
  __device__ static Memory& memory() { return hopper::shared_memory<Memory>(); }

  template <int Columns>
  __device__ static hopper::Product<Columns>& as_product(WarpSums<Columns>& sums) {
    return reinterpret_cast<hopper::Product<Columns>&>(sums);
  }

  __device__ static const Box<tile_tokens>& from_row(const Box<tile_tokens>& tile, int row) {
    return reinterpret_cast<const Box<tile_tokens>&>(tile.values[row]);
  }

  __device__ void fetch(int tile, int slot) const {
    const int heads = place_.pass.heads;
    const auto corner = [&](int part) {
      return hopper::Corner{tile * tile_tokens, static_cast<int>(part * heads + place_.matrix % heads) * head_size,
                            static_cast<int>(place_.matrix / heads)};
    };
    auto& [boxes, terms, filled] = memory();
    filled[slot].arrive_expecting(sizeof boxes[slot] + (of_queries_ ? sizeof terms[slot] : 0));
    load_box(&boxes[slot][0], sources_.qkv, corner(of_queries_ ? queries : keys), filled[slot]);
    load_box(&boxes[slot][1], of_queries_ ? sources_.doutput : sources_.qkv, corner(of_queries_ ? 0 : values),
             filled[slot]);
    if (of_queries_) load_bytes(terms[slot], place_.terms() + tile * tile_tokens, sizeof terms[slot], filled[slot]);
  }

  const Place& place_;
  const Sources& sources_;
  bool of_queries_;
};

}  // namespace

void attend_on_hopper(Device device, const FlashAttention& pass) {
  const int64_t width = int64_t{pass.heads} * pass.head_size;
  GroupEngine::Sources sources{hopper::tensor_map(pass.qkv, pass.tokens, 3 * width, tile_tokens, pass.samples)};
  if (pass.doutput != nullptr)
    sources.doutput = hopper::tensor_map(pass.doutput, pass.tokens, width, tile_tokens, pass.samples);
  launch<GroupEngine>(device, pass, sources);
}

}  // namespace tessera::kernel
