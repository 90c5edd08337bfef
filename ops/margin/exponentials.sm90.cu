// The exponentials as the epilogue of the scores' GEMM, so that the scores never reach memory.
#include <numbers>

#include <tessera/ops/hopper/scoring.cuh>
#include <tessera/ops/margin/hopper_kernels.h>

namespace tessera::kernel {
namespace {

using namespace hopper;
using Run = Pack<tiles::Pair, 4>;

__device__ tiles::Pair larger(tiles::Pair a, tiles::Pair b) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// All ones in each half in which they are equal.
__device__ uint32_t where_equal(tiles::Pair a, tiles::Pair b) {
  uint32_t mask;
  asm("set.eq.u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  return mask;
}

struct ExponentialArguments {
  CUtensorMap results;
  Exponentials pass;
};

/// With `Mixes` it also multiplies the exponentials with their rows, as flash attention does with its values.
template <bool Mixes>
class Exponentiation {
 public:
  using Arguments = ExponentialArguments;
  static constexpr bool reads_rows = Mixes;

  __device__ static bool is_needless(const Scoring&, const Arguments& arguments) {
    const Exponentials& pass = arguments.pass;
    if (pass.stale == nullptr) return false;
    bool any = false;
    for (int sample = threadIdx.x; sample < pass.samples; sample += blockDim.x) any |= pass.stale[sample];
    return __syncthreads_or(any) == 0;
  }

  __device__ Exponentiation(const Scoring& scoring, const Arguments& arguments, const ScoringGroup& own)
      : scoring_(scoring), pass_(arguments.pass), results_(arguments.results), own_(own) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int sample = own.first_query + row_of(half);
      const int label = sample < pass_.samples ? static_cast<int>(pass_.label_rows[sample]) : -1;
      labels_[half] = (label >= 0 ? label - label % pass_.centres : -scored_rows) - static_cast<int>(pass_.first_row);
      shifts_[half] = sample < pass_.samples ? pass_.shifts[sample] * std::numbers::log2e_v<float> : infinity<float>;
    }
  }

  __device__ void take(ScoreTile& scores, int first_row, const Box<scored_rows>* rows = nullptr) {
    hide_labels(scores, first_row);
    has_terms(scoring_, first_row) ? exponentiate<true>(scores) : exponentiate<false>(scores);
    const Fragments<scored_rows> exponentials = scores.rounded();
    if constexpr (Mixes) start_to_mix(exponentials, rows);
    if (stores()) wait_for_stores();
    own_.meet();
    exponentials.write_transposed(own_.scratch);
    if (!Mixes && pass_.centres > 1) keep_closest_centres(first_row);
    publish_writes();
    own_.meet();
    if (stores()) store_box(&own_.scratch, results_, {first_row, own_.first_query});
    if constexpr (Mixes) mixture_[0].finish(), mixture_[1].finish();
  }

  __device__ void finish() {
    if (stores()) wait_for_stores();
    if constexpr (Mixes) write_mixture();
    if (pass_.centres > 1) join_closest_sums();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float others = over_row(others_[half], Add{});
      const float best = over_row(best_[half], [](float a, float b) { return fmaxf(a, b); });
      const int64_t sample = own_.first_query + row_of(half);
      if (sample >= pass_.samples || threadIdx.x % 4 != 0) continue;
      pass_.others[sample * gridDim.y + blockIdx.y] = others;
      pass_.best[sample * gridDim.y + blockIdx.y] = best * pass_.scale;
    }
  }

 private:
  __device__ static bool stores() { return threadIdx.x % group_threads == 0; }

  __device__ void start_to_mix(const Fragments<scored_rows>& exponentials, const Box<scored_rows>* rows) {
    open_batch();
#pragma unroll
    for (int step = 0; step < scored_rows / step_width; ++step) {
#pragma unroll
      for (int box = 0; box < 2; ++box)
        mixture_[box].start_step(exponentials.steps[step], Transposed{reinterpret_cast<const Box<64>&>(rows[box])},
                                 step, true);
    }
    close_batch();
  }

  __device__ void write_mixture() {
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      mixture_[box].each([&](int block, int half, float2 pair) {
        const int sample = own_.first_query + row_of(half);
        const int column = box * box_width + column_of(block);
        const int64_t at = (int64_t{blockIdx.y} * scoring_.query_count + sample) * scoring_.width + column;
        if (sample < scoring_.query_count && column < scoring_.width)
          *reinterpret_cast<float2*>(pass_.mixtures + at) = pair;
      });
    }
  }

  /// Few tiles have any.
  __device__ void hide_labels(ScoreTile& scores, int first_row) const {
    const int own[] = {labels_[0] - first_row, labels_[1] - first_row};
    if (unsigned(own[0]) >= scored_rows && unsigned(own[1]) >= scored_rows) return;
    scores.each([&](int block, int half, float2& pair) {
      const unsigned centre = column_of(block) - own[half];
      if (centre < pass_.centres) pair.x = -infinity<float>;
      if (centre + 1 < pass_.centres) pair.y = -infinity<float>;
    });
  }

  template <bool HasTerms>
  __device__ void exponentiate(ScoreTile& scores) {
    const float scale = pass_.scale * std::numbers::log2e_v<float>;
    const bool stores_factors = pass_.centres == 1;  // else they are applied once the centres are compared
    float sums[] = {0, 0};
#pragma unroll
    for (int block = 0; block < scored_rows / 8; ++block) {
      const float4 terms = HasTerms ? own_.terms_of(block) : float4{};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float2& pair = scores.values[block][half];
        if (HasTerms) pair = {fmaf(pair.x, terms.x, terms.y), fmaf(pair.y, terms.z, terms.w)};
        best_[half] = fmaxf(best_[half], fmaxf(pair.x, pair.y));
        pair = {power_of_two(fmaf(pair.x, scale, -shifts_[half])), power_of_two(fmaf(pair.y, scale, -shifts_[half]))};
        sums[half] += pair.x + pair.y;
        if (HasTerms && stores_factors) pair = {pair.x * terms.x, pair.y * terms.z};
      }
    }
    others_[0] += sums[0];
    others_[1] += sums[1];
  }

  /// A class's centres lie in the registers of several threads, so they are compared in the box. A thread keeps to the
  /// same 8 samples there.
  __device__ void keep_closest_centres(int first_row) {
    own_.meet();
    const int centres = pass_.centres;
    const auto run = [&](int row) { return reinterpret_cast<Run*>(own_.scratch.run(row, threadIdx.x % 8 * 8)); };
    for (int first = threadIdx.x % group_threads / 8 * centres; first < scoring_.tile_rows; first += 16 * centres) {
      Run top = *run(first);
      for (int row = first + 1; row < first + centres; ++row) {
        const Run values = *run(row);
        TESSERA_EACH_LANE
        for (int i = 0; i < 4; ++i) top[i] = larger(top[i], values[i]);
      }
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) {
        const float2 pair = tiles::values_of(top[i]);
        closest_sums_[2 * i] += pair.x, closest_sums_[2 * i + 1] += pair.y;
      }
      for (int row = first; row < first + centres; ++row) {
        Run values = *run(row);
        TESSERA_EACH_LANE
        for (int i = 0; i < 4; ++i) {
          const uint32_t closest = where_equal(values[i], top[i]);
          values[i] &= closest;
          top[i] |= closest;  // a NaN, which no later centre equals
          if (scoring_.factors == nullptr) continue;
          const float2 pair = tiles::values_of(values[i]);
          values[i] = tiles::pair_of(pair.x * own_.terms[row].x, pair.y * own_.terms[row].x);
        }
        *run(row) = values;
      }
    }
  }

  /// Hands each warp's sum for a sample to one of the four threads that have its row.
  __device__ void join_closest_sums() {
    auto& of_warps = reinterpret_cast<float(&)[4][group_queries]>(own_.terms);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float sum = closest_sums_[i];
      sum += __shfl_xor_sync(~0U, sum, 8);
      sum += __shfl_xor_sync(~0U, sum, 16);
      if (threadIdx.x % 32 < 8) of_warps[warp_in_group()][threadIdx.x % 8 * 8 + i] = sum;
    }
    own_.meet();
    others_[0] = of_warps[threadIdx.x % 4][row_of(0)];
    others_[1] = of_warps[threadIdx.x % 4][row_of(1)];
  }

  const Scoring& scoring_;
  const Exponentials& pass_;
  const CUtensorMap& results_;
  const ScoringGroup& own_;
  int labels_[2];  // the first row of the label's class
  float shifts_[2];
  float others_[2] = {0, 0};
  float best_[2] = {-infinity<float>, -infinity<float>};
  float closest_sums_[8] = {};
  Product<box_width> mixture_[2] = {};
};

}  // namespace

void launch_on_hopper(Device device, const Scoring& scoring, const Exponentials& pass) {
  static_assert(widest_mixed_row == 2 * box_width);
  const ExponentialArguments arguments{
      tensor_map(pass.exponentials, scoring.count, scoring.query_count, scoring.tile_rows), pass};
  pass.mixtures != nullptr ? launch_scoring<Exponentiation<true>>(device, scoring, arguments)
                           : launch_scoring<Exponentiation<false>>(device, scoring, arguments);
}

}  // namespace tessera::kernel
