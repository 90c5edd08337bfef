// Forward, one warp takes 16 queries outward until their weights are spent, and stores nothing but the result.
//
// Backward, the gradients of k and v are sums over query tiles, which without atomics must have one owner each. So the
// pass goes in waves: one kernel repeats the scan for a few steps and leaves their tiles in a band, and a second gives
// each tile of dq, dk and dv to a warp that sums over the band in a fixed order.
#include <tessera/ops/geometric/direct.cuh>
#include <tessera/ops/geometric/scan.cuh>
#include <tessera/ops/geometric/staged.cuh>

namespace tessera::kernel {
namespace {

using namespace tiles;

template <class Engine, int Planes>
struct Shared {
  alignas(16) Scan<Planes>::Ring rings[block_warps];
  Engine::Memory engine;
};

/// Counted over all heads.
__device__ int64_t query_tile(const Attention<bfloat16>& attention, const HalfTile& own) {
  return own.head * TileGrid(attention).query_tiles + own.tile;
}

/// `blockIdx.y` chooses a slab of the values' columns. Where there is only one tile of keys, one warp takes them all.
template <class Engine>
__global__ void __launch_bounds__(32 * block_warps, Engine::resident_blocks)
    attend(const __grid_constant__ TiledForward pass) {
  auto& shared = block_memory<Shared<Engine, 1>>();
  const Attention<bfloat16>& attention = pass.attention;
  const HalfTile own = Engine::own_queries(attention, /*ends_first=*/true);
  const auto keep_reach = [&](int steps) {
    if (blockIdx.y == 0 && threadIdx.x % 32 == 0 && own.tile * side < attention.queries)
      pass.reach[2 * query_tile(attention, own) + own.lower] = steps;
  };
  bool busy = own.first_query() < attention.queries;
  if (!busy) keep_reach(0);
  if (!Engine::is_needed(busy)) return;
  const Engine engine(attention, shared.engine, own, 0);
  const typename Engine::Rows queries(matrix_of(attention.q, own.head, attention.queries, attention.depth),
                                      own.first_query());
  const Scan<1> scan(attention, shared.rings[threadIdx.x / 32], own);
  const auto multiply = [&](int tile, bool ahead) {
    return Scan<1>::Tiles{engine.dots(queries, Operand::keys, tile, ahead)};
  };

  float unmatched[] = {own.query(0) < attention.queries ? 1.F : 0.F, own.query(1) < attention.queries ? 1.F : 0.F};
  const auto weigh = [&](int half, auto& turns) {
    float left;
    turns[0] = turns[0].weigh(unmatched[half], left);
  };

  int first_column = static_cast<int>(blockIdx.y) * slab_width;
  typename Engine::Sums sums;
  const auto mix = [&](int distance, const Scan<1>::Results& weights) {
    engine.mix(sums, weights[0], Operand::values, own.tile + distance, distance > 0, first_column);
  };
  // Of the weights as the tensor cores see them, so that the backward pass's sums agree with the result.
  float2 totals[2] = {};
  const auto mix_and_total = [&](int distance, const Scan<1>::Results& weights) {
    mix(distance, weights);
    multiply_blocks(totals[0], totals[1], weights[0].steps[0], pair_of(1, 1), pair_of(1, 1));
    multiply_blocks(totals[0], totals[1], weights[0].steps[1], pair_of(1, 1), pair_of(1, 1));
  };

  for (int step = 0; engine.begin(busy); ++step) {
    const auto prepare = [&] { engine.prepare(step + 1); };
    const bool goes_on = busy && step < scan.steps() && __any_sync(~0U, unmatched[0] != 0 || unmatched[1] != 0);
    if (Engine::has_whole_rows && goes_on && scan.take_if_plain(step, multiply, prepare, weigh, mix_and_total))
      continue;
    prepare();
    if (!busy) continue;
    busy = goes_on;
    if (busy) {
      scan.look_behind(step, multiply);
      scan.take(step, multiply, weigh, mix_and_total);
    } else {
      scan.close(step, mix_and_total);
      keep_reach(step);
    }
  }

  bfloat16* const rounded = pass.rounded.at(own.head);
  const auto write = [&](int half, int column, Pack<float, 8> run) {
    const int64_t row = own.head * attention.queries + own.query(half);
    column += first_column;
    if (own.query(half) >= attention.queries || column >= attention.value_depth) return;
    if (column == 0) pass.totals[row] = totals[half].x;
    const float inverse = Normalizer<float>(totals[half].x, attention.normalize).inverse;
#pragma unroll
    for (float& value : run.lanes) value *= inverse;
    save_rounded(rounded + own.query(half) * pass.rounded.row_stride + column, run);
    if (pass.results != nullptr) save(pass.results + row * attention.value_depth + column, run);
  };
  for (;; scan.hand_over(0, mix)) {
    sums.each_run(write);
    sums = {};
    first_column += static_cast<int>(gridDim.y) * slab_width;
    if (Engine::has_whole_rows || first_column >= attention.value_depth) return;
  }
}

/// The carries of a thread's two rows. Their first two fields hold this thread's share.
class Carries {
 public:
  __device__ Carries(const TiledWave& wave, const HalfTile& own, const Matrix& d_results) {
    const Attention<bfloat16>& attention = wave.attention;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = min(own.query(half), attention.queries - 1);
      const int64_t row = own.head * attention.queries + query;
      if (wave.first > 0) {
        of[half] = wave.carries[row];
        if (own_column() != 0) of[half].d_back = of[half].d_front = 0;
      } else {
        float product = 0;
#pragma unroll 2
        for (int column = 4 * own_column(); column < d_results.columns; column += 32) {
          const auto results = load<8>(wave.results + row * d_results.columns + column);
          const auto gradients = floats_of(load<8>(d_results.at(query, column)));
#pragma unroll
          for (int i = 0; i < 8; ++i) product = fmaf(results[i], gradients[i], product);
        }
        of[half] = Carry<float>::start(wave.totals[row], over_row(product, Add{}), attention.normalize);
      }
      if (query != own.query(half)) of[half] = {};
    }
  }

  __device__ void keep(const TiledWave& wave, const HalfTile& own) const {
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Carry<float> whole = of[half];
      whole.d_back = over_row(whole.d_back, Add{});
      whole.d_front = over_row(whole.d_front, Add{});
      if (own.query(half) < wave.attention.queries && own_column() == 0)
        wave.carries[own.head * wave.attention.queries + own.query(half)] = whole;
    }
  }

  Carry<float> of[2];
};

/// From a row's logits and its weights' gradients to its weights and its logits' gradients. `Carry` has the reasoning.
template <class Row>
__device__ void differentiate(Carry<float>& carry, Row (&turns)[2]) {
  Row hits = turns[0];
  float left;
  turns[0] = hits.weigh(carry.unmatched, left);
  float own = 0;
#pragma unroll
  for (int turn = 0; turn < Row::count; ++turn) {
    turns[0].of[turn] = rounded(turns[0].of[turn]) * carry.inverse;
    own += turns[1].of[turn] = turns[0].of[turn] * (turns[1].of[turn] - carry.shift);
  }
  const RowScan terms(own, 0, Add{});
  const bool faded = left < std::numeric_limits<float>::epsilon();
  float later = faded ? 0 : carry.remaining - terms.earlier - own;
  carry.remaining -= terms.all;
#pragma unroll
  for (int turn = Row::count - 1; turn >= 0; --turn) {
    later += turns[1].of[turn];
    (Row::in_front(turn) ? carry.d_front : carry.d_back) += turns[1].of[turn] -= hits.of[turn] * later;
  }
}

/// What a warp reads before its first step comes in several loads that wait for each other, so this asks for it all.
__device__ void warm_up(const TiledWave& wave, const HalfTile& own) {
  const Attention<bfloat16>& attention = wave.attention;
  const int query = min(own.first_query() + static_cast<int>(threadIdx.x) % warp_rows, attention.queries - 1);
  const int64_t row = own.head * attention.queries + query;
  const bool second = threadIdx.x / warp_rows % 2 == 1;
  on_cuda::prefetch_line((second ? wave.d_results : attention.q).at(own.head, query));
  if (wave.first > 0) return on_cuda::prefetch_line(wave.carries + row);
  on_cuda::prefetch_line(wave.results + row * attention.value_depth + (second ? attention.value_depth - 1 : 0));
  on_cuda::prefetch_line(wave.totals + row);
}

/// By one warp.
__device__ void find_head_reach(const TiledWave& wave, int64_t head) {
  const int halves = 2 * TileGrid(wave.attention).query_tiles;
  int farthest = 0;
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < halves; i += 32) farthest = max(farthest, wave.reach[head * halves + i]);
  farthest = __reduce_max_sync(~0U, farthest);
  if (threadIdx.x % 32 == 0) wave.head_reach[head] = farthest;
}

/// Where a warp can hold whole rows of dq, it sums them too.
///
/// Most rows end in the first wave, where more code was measured to cost more than it gains. The `Onward` kernel is for
/// the later ones. It takes plain steps in one piece, and begins while the band before is still being summed.
template <class Engine, bool Onward>
__global__ void __launch_bounds__(32 * block_warps, Engine::resident_blocks)
    scan_back(const __grid_constant__ TiledWave wave) {
  auto& shared = block_memory<Shared<Engine, 2>>();
  const Attention<bfloat16>& attention = wave.attention;
  const HalfTile own = Engine::own_queries(attention, TileGrid(attention).is_far(wave.first));
  const int reach = own.first_query() < attention.queries ? wave.reach[2 * query_tile(attention, own) + own.lower] : -1;
  const bool has_work = reach - own.lower >= wave.first;
  if (!Engine::is_needed(has_work)) return Onward ? on_cuda::await_earlier_kernel() : void();
  if (Onward) __builtin_assume(wave.first >= 2);
  warm_up(wave, own);

  // A wave's last step begins the next one's first tile, so that one takes it again.
  const int end = wave.first + wave.steps;
  const int begin = wave.first > 0 ? wave.first - 1 + own.lower : 0;
  const int last = end - 1 + own.lower;
  const int earliest = max(wave.first - 2, 0);
  const Engine engine(attention, shared.engine, own, earliest);
  const Matrix all_d_results = matrix_of(wave.d_results, own.head, attention.queries, attention.value_depth);
  const typename Engine::Rows d_results(all_d_results, own.first_query());
  const typename Engine::Rows queries(matrix_of(attention.q, own.head, attention.queries, attention.depth),
                                      own.first_query());
  Carries carries(wave, own, all_d_results);
  const Scan<2> scan(attention, shared.rings[threadIdx.x / 32], own);
  const auto multiply = [&](int tile, bool ahead) {
    return Scan<2>::Tiles{engine.dots(queries, Operand::keys, tile, ahead),
                          engine.dots(d_results, Operand::values, tile, ahead)};
  };

  typename Engine::Sums d_queries;
  const auto store = [&](int distance, const Scan<2>::Results& results) {
#pragma unroll
    for (int plane = 0; plane < 2; ++plane) {
      Run* const to = band_tile(plane == 0 ? wave.weights : wave.d_logits, wave, query_tile(attention, own), distance);
      to[64 * own.lower] = results[plane].steps[0];
      to[64 * own.lower + 32] = results[plane].steps[1];
    }
    if (Engine::has_whole_rows) engine.mix(d_queries, results[1], Operand::keys, own.tile + distance, distance > 0, 0);
  };

  const auto store_own = [&](int distance, const Scan<2>::Results& results) {
    if (wave.first <= abs(distance) && abs(distance) < end) store(distance, results);
  };
  const auto replace = [&](int half, auto& turns) { differentiate(carries.of[half], turns); };

  const int final_step = has_work ? min(last, reach) : -1;
  for (int step = earliest; engine.begin(step <= final_step); ++step) {
    const auto prepare = [&] { engine.prepare(step + 1); };
    const bool is_within = wave.first < step && step < min(end - 1, reach);
    if (Onward && is_within && scan.take_if_plain(step, multiply, prepare, replace, store)) continue;
    prepare();
    if (Onward && step == wave.first) on_cuda::await_earlier_kernel();  // the steps before store nothing
    if (step < begin - 1 || step > final_step) continue;
    if (step == reach) {
      scan.close(step, store_own);
      continue;
    }
    scan.look_behind(step, multiply);
    if (step < begin) continue;
    if (step == last) carries.keep(wave, own);
    scan.take(step, multiply, replace, store_own);
  }
  if (!has_work) return;
  if (wave.first == 0 && wave.head_reach != nullptr && own.first_query() == 0) find_head_reach(wave, own.head);
  const bool is_done = reach <= last || wave.is_last;
  if (is_done) carries.keep(wave, own);
  if constexpr (Engine::has_whole_rows) {
    const GradientWriter gradient(wave, wave.gradients[0], own.head, attention.queries, attention.depth,
                                  attention.scale, is_done);
    d_queries.write(gradient, own.query(0), own.query(1));
  }
}

/// A short sequence would leave most of a block's warps idle.
bool suits_stages(const Attention<bfloat16>& attention) {
  return std::max(attention.depth, attention.value_depth) <= slab_width && attention.keys > side &&
         std::max(attention.k.row_stride, attention.v.row_stride) <= TileSource::longest_stride;
}

template <class Engine>
void launch_forward(Device device, const TiledForward& pass) {
  const TileGrid grid(pass.attention);
  const bool one_tile = grid.end_key_tile - grid.first_key_tile == 1;
  const dim3 blocks(Engine::blocks(pass.attention), one_tile ? 1 : divide_up(pass.attention.value_depth, slab_width));
  launch_with_memory(device, attend<Engine>, blocks, 32 * block_warps, sizeof(Shared<Engine, 1>), pass);
}

template <class Engine, bool Onward = false>
bool launch_backward(Device device, const TiledWave& wave) {
  launch_with_memory<Onward>(device, scan_back<Engine, Onward>, Engine::blocks(wave.attention), 32 * block_warps,
                             sizeof(Shared<Engine, 2>), wave);
  return Engine::has_whole_rows;
}

}  // namespace

void launch_on_cuda(Device device, const TiledForward& pass) {
  suits_stages(pass.attention) ? launch_forward<StagedEngine<false>>(device, pass)
                               : launch_forward<DirectEngine>(device, pass);
}

bool fill_bands(Device device, const TiledWave& wave) {
  if (!suits_stages(wave.attention)) return launch_backward<DirectEngine>(device, wave);
  return wave.first > 0 ? launch_backward<StagedEngine<true>, /*Onward=*/true>(device, wave)
                        : launch_backward<StagedEngine<true>>(device, wave);
}

}  // namespace tessera::kernel
