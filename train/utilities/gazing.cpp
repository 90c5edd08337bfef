#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/train/utilities/gazing.h>
#include <tessera/train/utilities/gazing_kernels.h>

namespace tessera {

Gazing gazing_positions(const Tensor& mask, std::optional<int64_t> width) {
  require_rank("gazing_positions", "the mask", mask, 2);
  const Tensor ones = mask.detach().to(DType::boolean).contiguous();
  if (!width) width = ones.numel() == 0 ? 0 : max(sum(ones, {1})).item<int64_t>();
  require(*width >= 0, "gazing_positions: the width is {}, but cannot be negative", *width);
  const Tensor positions = empty({mask.size(0), *width}, {DType::int64, mask.device()});
  const auto has_room =
      kernel::range_check(mask.device(), *width, "gazing_positions: a row has over {} ones, but the width is {}");
  kernel::for_each_index(mask.device(), mask.size(0),
                         kernel::ListOnes{positions.data<int64_t>(), ones.data<bool>(), mask.size(1), has_room});
  return {positions, positions < 0};
}

Tensor gazing_mask(const Tensor& positions, int64_t count) {
  require(positions.defined() && positions.rank() == 2 && positions.dtype() == DType::int64 && count >= 0,
          "gazing_mask: needs int64 positions [B, K] and a count of 0 or more, but got {} and {}", positions, count);
  const Tensor listed = positions.contiguous();
  const Tensor mask = zeros({listed.size(0), count}, {DType::boolean, listed.device()});
  const auto in_range = kernel::range_check(mask.device(), count, "gazing_mask: the position {} is outside [0, {})");
  kernel::for_each_index(mask.device(), mask.size(0),
                         kernel::MarkPositions{mask.data<bool>(), listed.data<int64_t>(), listed.size(1), in_range});
  return mask;
}

}  // namespace tessera
