#include <tessera/ops/checks.h>
#include <tessera/ops/discounted/cumsum.h>
#include <tessera/ops/discounted/discounted.h>

namespace tessera {

Tensor cumsum(const Tensor& x, int64_t axis) {
  require_floating("cumsum", x);
  return discounted_cumsum_left(x, 1, {.axis = resolve_axis("cumsum", axis, x.shape())});
}

}  // namespace tessera
