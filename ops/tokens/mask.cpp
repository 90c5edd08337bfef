#include <cmath>

#include <tessera/ops/rows.h>
#include <tessera/ops/tokens/mask.h>
#include <tessera/ops/tokens/mask_kernels.h>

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

}  // namespace tessera
