#include <cmath>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/tokens/host.h>

namespace tessera {

kernel::Mask mask_over(std::string_view operation, const DropoutMask& mask, const Tensor& x, int64_t columns) {
  require(0 <= mask.probability && mask.probability <= 1, "{}: a mask's probability is {}, but must lie in [0, 1]",
          operation, mask.probability);
  if (mask.probability == 0) return {};
  const Tensor& key = mask.draw.key;
  require(key.defined() && key.device() == x.device(), "{}: a mask needs a draw on {}, such as DropoutMasks makes",
          operation, x.device());
  return {.draw = static_cast<const RandomKey*>(key.raw()),
          .number = mask.number,
          .dropped_levels = static_cast<uint32_t>(std::lround(mask.probability * kernel::Mask::levels)),
          .first_row = mask.draw.part * rows_of(x).count,
          .blocks_per_row = kernel::divide_up(columns, kernel::pack_width)};
}

void finish_column_sums(Backward& backward, size_t first, const Tensor& partials) {
  const auto finish_into = [partials](const auto& destination_of) {
    dispatch_wide(partials.dtype(), [&]<class A>() {
      kernel::FinishColumnSums<A> finish{partials.data<A>(), partials.size(1), partials.size(2)};
      for (int64_t sum = 0; sum < partials.size(0); ++sum) {
        const Destination destination = destination_of(sum);
        finish.gradients[sum] = destination.tensor.data<A>();
        finish.add[sum] = destination.add;
      }
      kernel::for_each_row(partials.device(), {partials.size(0) * finish.columns, finish.parts}, finish);
    });
  };
  if (partials.size(0) > 1) return finish_into([&](int64_t sum) { return backward.destination(first + sum); });
  backward.beside(first, [finish_into](const Destination& only) { finish_into([&](int64_t) { return only; }); });
}

}  // namespace tessera
