#include <cmath>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/margin/sampling.h>
#include <tessera/ops/margin/sampling_kernels.h>

namespace tessera {

Tensor sample_classes(const Tensor& labels, const ClassShard& shard, const Sampling& sampling) {
  const Device device = labels.device();
  require(0 < sampling.rate && sampling.rate <= 1, "classify: sample_rate is {}, but must lie in (0, 1]",
          sampling.rate);
  require(shard.classes <= INT32_MAX, "classify: sampling takes at most {} classes, but got {}", INT32_MAX,
          shard.classes);
  require_exactly("classify", "the sampling step", sampling.step, {}, {DType::int64, device});

  const int64_t count = std::max<int64_t>(std::llround(sampling.rate * static_cast<double>(shard.classes)), 1);
  const kernel::Blocks blocks{shard.classes, count, sampling.seed, sampling.step.data<int64_t>()};
  const int64_t rows = shard.weight.size(0);
  const int64_t first_block = blocks.block_of(shard.first);
  const int64_t own_blocks = blocks.block_of(shard.first + rows - 1) + 1 - first_block;
  const int64_t samples = labels.numel();

  Tensor chosen = empty({samples + own_blocks}, labels.options());
  const kernel::ShardSample sample{
      blocks, first_block, shard.first, rows, chosen.data<int64_t>(), chosen.data<int64_t>() + samples};
  kernel::for_each_index(device, own_blocks, kernel::DrawBlocks{sample});
  kernel::for_each_row(device, {samples, samples}, kernel::PlaceLabels{sample, labels.data<int64_t>()});
  return chosen;
}

}  // namespace tessera
