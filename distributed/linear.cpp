#include <tessera/distributed/linear.h>
#include <tessera/distributed/shards.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

Tensor distributed_fc(const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t outputs, const Group& group) {
  require_floating("distributed_fc", x);
  require(x.rank() >= 2, "distributed_fc: needs a row per sample, but got {}", x);
  const Tensor rows = flatten(x, 1);
  const ClassRange own = class_range(outputs, group.size(), group.rank());
  require_exactly("distributed_fc", "this rank's weight", weight, {own.count, rows.size(1)}, x.options());

  // Set among zeros, the ranks' columns sum to the whole matrix, however unequal the shards are.
  const Tensor columns = linear(group.all_gather(rows), weight, bias);
  const auto gap = [&](int64_t width) { return zeros({columns.size(0), width}, x.options()); };
  return group.reduce_scatter(concatenate({gap(own.first), columns, gap(outputs - own.first - own.count)}, 1));
}

}  // namespace tessera
