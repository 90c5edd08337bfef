// The sums of dk and dv over a wave's band, for heads of one slab. A block's warps take adjacent tiles of keys, and
// meet each tile of queries together, so they share its rows. All that they read is fetched several meetings ahead.
#include <tessera/ops/geometric/band.cuh>
#include <tessera/ops/geometric/staged.cuh>

namespace tessera::kernel {
namespace {

using namespace tiles;

constexpr int stages = 4;

struct Staged {
  SharedRows<side, slab_width> terms[stages];
  Run factors[stages][block_warps][4][32];
  uint64_t needs[2][block_warps];
};

/// The tiles of queries that a block meets: a range on one side and then one on the other, each outward.
class Meetings {
 public:
  /// As one warp sees it.
  struct Meeting {
    int distance;
    bool written[2];  ///< For each half of the band's tile.
  };

  __device__ Meetings(const BandWalk& walk, uint64_t (&needs)[2][block_warps]) : first_(walk.wave.first) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int way = 0; way < 2; ++way) {
      unsigned(&written)[2] = ways_[way].written;
      written[0] = __ballot_sync(~0U, walk.is_written(2 * lane + way, 0));
      written[1] = __ballot_sync(~0U, walk.is_written(2 * lane + way, 1));
      if (lane == 0) needs[way][threadIdx.x / 32] = uint64_t{written[0] | written[1]} << lag(way);
    }
    __syncthreads();
#pragma unroll
    for (int way = 0; way < 2; ++way) {
      uint64_t all = 0;
      for (const uint64_t own : needs[way]) all |= own;
      const int begin = max(__ffsll(static_cast<long long>(all)) - 1, 0);
      ways_[way].first_step = begin - lag(way);
      ways_[way].count = 64 - __clzll(static_cast<long long>(all)) - begin;
    }
  }

  __device__ int size() const { return ways_[0].count + ways_[1].count; }

  __device__ Meeting operator[](int number) const {
    return number < ways_[0].count ? along(ways_[0], number, 1) : along(ways_[1], number - ways_[0].count, -1);
  }

 private:
  struct Way {
    unsigned written[2];  ///< A bit for each of the wave's steps.
    int first_step;       ///< Negative if the first meetings are other warps' alone.
    int count;
  };

  /// How far a warp's steps lie behind those of the one that leads.
  __device__ static int lag(int way) { return way == 0 ? block_warps - 1 - threadIdx.x / 32 : threadIdx.x / 32; }

  __device__ Meeting along(const Way& way, int number, int sign) const {
    const int step = way.first_step + number;
    const unsigned bit = static_cast<unsigned>(step) < most_wave_steps ? 1U << step : 0;
    return {sign * (first_ + step), {(way.written[0] & bit) != 0, (way.written[1] & bit) != 0}};
  }

  int first_;
  Way ways_[2];
};

/// As `add_mixture` for both halves, which read the `terms` once.
__device__ void add_mixtures(StagedEngine<true>::Sums (&sums)[2], const BandTile& factors,
                             const SharedRows<side, slab_width>& terms) {
#pragma unroll
  for (int step = 0; step < side / 16; ++step) {
#pragma unroll
    for (int block = 0; block < slab_width / 8; block += 2) {
      const Run b = terms.operands<true>(16 * step, 8 * block);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        auto& own = sums[i / 2].values[block + i % 2];
        multiply_blocks(own[0], own[1], factors.halves[i / 2].steps[step], b[i % 2 * 2], b[i % 2 * 2 + 1]);
      }
    }
  }
}

/// The blocks take dv and dk in turn.
__global__ void __launch_bounds__(32 * block_warps, 4)
    sum_staged_tiles(const __grid_constant__ TiledWave wave, unsigned head_blocks) {
  on_cuda::await_earlier_kernel();  // only then may the next wave begin, which reads the carries at once
  auto& shared = block_memory<Staged>();
  const Attention<bfloat16>& attention = wave.attention;
  const TileGrid grid(attention);
  const bool of_values = blockIdx.x % 2 == 0;
  const int depth = of_values ? attention.value_depth : attention.depth;
  // The blocks of a head read the same rows, so they should run at about the same time.
  const unsigned most_heads = min(max(512 / head_blocks, 1U), 16U);
  const HeadShare share(blockIdx.x / 2, head_blocks, attention.heads, most_heads, grid.is_far(wave.first));
  const int64_t head = attention.first_head + share.head;
  const int warp = threadIdx.x / 32;
  const int tile = grid.first_key_tile + share.place * block_warps + warp;
  if (wave.is_past(head)) return;
  // A tile is finished with the wave that reaches its farthest queries.
  const int farthest = max(tile, grid.query_tiles - 1 - tile);
  const bool is_finished = farthest < wave.first;
  const bool rounds = !is_finished && (wave.is_last_for(head) || farthest < wave.first + wave.steps);
  const Meetings meetings({wave, grid, head, tile, /*of_queries=*/false}, shared.needs);
  if (meetings.size() == 0 && wave.first > 0 && !rounds) return;

  const Matrix matrix = matrix_of(of_values ? wave.d_results : attention.q, head, attention.queries, depth);
  const auto own_run = [&](int number, int i) { return &shared.factors[number % stages][warp][i][threadIdx.x % 32]; };
  const auto fetch = [&](int number) {
    if (number < meetings.size()) {
      const auto [distance, written] = meetings[number];
      shared.terms[number % stages].fetch<32 * block_warps>(matrix, (tile - distance) * side);
      const Run* const from = band_tile(of_values ? wave.weights : wave.d_logits, wave,
                                        head * grid.query_tiles + tile - distance, distance);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const void* const source = written[i / 2] ? from + 32 * i : static_cast<const void*>(matrix.first);
        copy_later(address(own_run(number, i)), source, written[i / 2]);
      }
    }
    close_copy_batch();
  };

  StagedEngine<true>::Sums sums[2];
  for (int number = 0; number < stages - 1; ++number) fetch(number);
#pragma unroll 1
  for (int number = 0; number < meetings.size(); ++number) {
    finish_copy_batches</*Latest=*/stages - 2>();
    __syncthreads();
    fetch(number + stages - 1);
    if (const auto meeting = meetings[number]; !meeting.written[0] && !meeting.written[1]) continue;
    BandTile stored;
#pragma unroll
    for (int i = 0; i < 4; ++i) stored.halves[i / 2].steps[i % 2] = *own_run(number, i);
    add_mixtures(sums, stored.transposed(), shared.terms[number % stages]);
  }

  if (is_finished) return;
  const GradientWriter gradient(wave, wave.gradients[of_values ? 2 : 1], head, attention.keys, depth,
                                of_values ? 1 : attention.scale, rounds);
  const auto row = [&](int block) { return tile * side + attention.offset + KeyOrder::row(block, own_row()); };
  sums[0].write(gradient, row(0), row(1));
  sums[1].write(gradient, row(2), row(3));
}

}  // namespace

void sum_bands_in_stages(Device device, const TiledWave& wave) {
  const TileGrid grid(wave.attention);
  const unsigned head_blocks = divide_up(grid.end_key_tile - grid.first_key_tile, block_warps);
  launch_with_memory</*Early=*/true>(device, sum_staged_tiles, 2 * wave.attention.heads * head_blocks, 32 * block_warps,
                                     sizeof(Staged), wave, head_blocks);
}

}  // namespace tessera::kernel
