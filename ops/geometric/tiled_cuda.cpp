#include <algorithm>

#include <tessera/core/kernel/geometry.h>
#include <tessera/core/stream.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/geometric/passes.h>
#include <tessera/ops/geometric/tiled_kernels.h>

namespace tessera::geometric {
namespace {

using kernel::attention_tile;
using kernel::divide_up;

/// A wave's bands take this much, unless that would leave it fewer than `fewest_steps`.
constexpr int64_t band_bytes = 512 << 20;
constexpr int64_t fewest_steps = 4;
/// A second stream pays from so many query tiles over all heads, unless the sequences have fewer than so many steps.
constexpr int64_t many_tiles = 1024;
constexpr int64_t several_steps = 4;

void run_waves(Device device, kernel::TiledWave wave, int64_t all_steps, int64_t first_head, int64_t end_head) {
  wave.attention.first_head = first_head;
  wave.attention.heads = end_head - first_head;
  for (; wave.first < all_steps; wave.first += wave.steps) {
    wave.is_last = wave.first + wave.steps >= all_steps;
    const bool has_queries = fill_bands(device, wave);
    sum_bands(device, wave, /*of_queries=*/!has_queries);
  }
}

/// Each kernel ends with a few blocks running. With half of the heads on another stream, those have company.
/// Nothing is allocated meanwhile, so this suits any allocator.
void run_waves_abreast(Device device, const kernel::TiledWave& wave, int64_t all_steps) {
  const int64_t heads = wave.attention.heads;
  const Stream own = current_stream(device);
  const Stream& side = side_stream(device);
  side.wait(own.record());
  {
    const StreamGuard guard(side);
    run_waves(device, wave, all_steps, heads / 2, heads);
  }
  run_waves(device, wave, all_steps, 0, heads / 2);
  own.wait(side.record());
}

}  // namespace

Kept attend_in_tiles(const Problem& problem, const Tensor& result, bool keep) {
  const TensorOptions options = wide_options(result);
  const Kept kept{
      .results = keep ? empty(result.shape(), options) : Tensor{},
      .totals = empty({problem.rows()}, options),
      .reach = empty({problem.heads(), divide_up(result.size(2), attention_tile), 2}, {DType::int32, options.device})};
  launch_on_cuda(options.device,
                 kernel::TiledForward{problem.arguments<bfloat16>(), heads_of<bfloat16>(result),
                                      kept.results.data<float>(), kept.totals.data<float>(), kept.reach.data<int>()});
  return kept;
}

Gradients differentiate_in_tiles(const Problem& problem, const Kept& kept, const Tensor& d_result,
                                 const Tensor& carries) {
  const Tensor& reach = kept.reach;
  const int64_t offset = problem.options.pos_offset;
  const int64_t all_steps = std::max(divide_up(problem.k.size(2) - offset, attention_tile),
                                     reach.size(1) + divide_up(offset, attention_tile));
  const int64_t step_elements = reach.numel() * attention_tile * attention_tile;
  const int64_t affordable = band_bytes / (2 * step_elements * size_of(DType::bfloat16));
  const int64_t steps = std::min(all_steps, std::clamp(affordable, fewest_steps, kernel::most_wave_steps));
  const bool several = steps < all_steps;

  const Tensor weights = empty({steps, step_elements}, d_result.options());
  const Tensor d_logits = empty_like(weights);
  const Tensor head_reach = several ? empty({problem.heads()}, reach.options()) : Tensor{};
  kernel::TiledWave wave{.attention = problem.arguments<bfloat16>(),
                         .d_results = heads_of<bfloat16>(d_result),
                         .results = kept.results.data<float>(),
                         .totals = kept.totals.data<float>(),
                         .carries = carries_of<float>(carries),
                         .reach = reach.data<int>(),
                         .head_reach = head_reach.data<int>(),
                         .weights = weights.data<bfloat16>(),
                         .d_logits = d_logits.data<bfloat16>(),
                         .steps = static_cast<int>(steps)};
  std::vector<Tensor> rounded;
  std::vector<Tensor> sums;
  for (const Tensor& input : {problem.q, problem.k, problem.v}) {
    rounded.push_back(empty_rows_like(input, input.size(3)));
    sums.push_back(several ? empty(input.shape(), wide_options(input)) : Tensor{});
    wave.gradients[sums.size() - 1] = {heads_of<bfloat16>(rounded.back()), sums.back().data<float>()};
  }
  const bool is_large =
      problem.heads() > 1 && problem.heads() * reach.size(1) >= many_tiles && all_steps >= several_steps;
  is_large ? run_waves_abreast(d_result.device(), wave, all_steps)
           : run_waves(d_result.device(), wave, all_steps, 0, problem.heads());
  return {rounded[0], rounded[1], rounded[2]};
}

}  // namespace tessera::geometric
