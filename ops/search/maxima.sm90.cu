// The maxima of groups of scores as the epilogue of their GEMM, so that the scores never reach memory.
#include <tessera/ops/hopper/scoring.cuh>
#include <tessera/ops/search/hopper_kernels.h>
#include <tessera/ops/search/screen_kernels.h>

namespace tessera::kernel {
namespace {

using namespace hopper;

__device__ float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// Of two values for each of two threads `distance` apart, the maximum of the first goes to the lower thread, and that
/// of the second to the upper.
__device__ float exchange(float first, float second, int distance) {
  const bool upper = (threadIdx.x & distance) != 0;
  return larger(upper ? second : first, __shfl_xor_sync(~0U, upper ? first : second, distance));
}

struct Maxima {
  struct Arguments {
    float* maxima;
    int64_t groups;
  };

  static constexpr bool reads_rows = false;

  const Scoring& scoring;
  const Arguments& arguments;
  const ScoringGroup& own;

  __device__ static bool is_needless(const Scoring&, const Arguments&) { return false; }

  __device__ void take(ScoreTile& scores, int first_row) const {
    static_assert(screen_group == 16 && scored_rows == 128);
    if (has_terms(scoring, first_row)) {
      scores.each([&](int block, int, float2& pair) {
        const float4 terms = own.terms_of(block);
        pair = {fmaf(pair.x, terms.x, terms.y), fmaf(pair.y, terms.z, terms.w)};
      });
      own.meet();
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto of_group = [&](int group) {
        const float2 left = scores.values[2 * group][half];
        const float2 right = scores.values[2 * group + 1][half];
        return larger(larger(left.x, left.y), larger(right.x, right.y));
      };
      const auto of_all = [&](int group) {
        return exchange(exchange(of_group(group), of_group(group + 2), 1),
                        exchange(of_group(group + 4), of_group(group + 6), 1), 2);
      };
      const float2 maxima{of_all(0), of_all(1)};
      const int64_t query = own.first_query + row_of(half);
      float* const to = arguments.maxima + query * arguments.groups + first_row / screen_group + tiles::own_column();
      if (query < scoring.query_count) *reinterpret_cast<float2*>(to) = maxima;
    }
  }

  __device__ void finish() const {}
};

}  // namespace

void take_group_maxima(Device device, const Scoring& scoring, float* maxima, int64_t groups) {
  launch_scoring<Maxima>(device, scoring, {maxima, groups});
}

}  // namespace tessera::kernel
