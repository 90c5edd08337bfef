#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/tokens/embedding.h>
#include <tessera/ops/tokens/embedding_kernels.h>

namespace tessera {
namespace {

/// A `kernel::Use` for each position, by token and then by position.
Tensor sorted_uses(const Tensor& tokens) {
  const int64_t count = tokens.numel();
  Tensor runs;
  for (int64_t length = 1; length == 1 || length < count; length *= kernel::MergeUses::ways) {
    const Tensor merged = empty({count, 2}, tokens.options());
    kernel::for_each_index(
        tokens.device(), count,
        kernel::MergeUses{static_cast<kernel::Use*>(merged.raw()), static_cast<const kernel::Use*>(runs.raw()),
                          tokens.data<int64_t>(), count, length});
    runs = merged;
  }
  return runs;
}

}  // namespace

void add_to_rows(const Destination& table, const Tensor& tokens, const Tensor& dy) {
  if (!table.add) table.tensor.fill(0);
  const Tensor gradient = table.tensor.to(wide(dy.dtype())).contiguous();
  const Tensor uses = sorted_uses(tokens);
  const kernel::SortedUses sorted{static_cast<const kernel::Use*>(uses.raw()), tokens.numel(), gradient.size(1)};
  const Tensor sums = empty({sorted.count, sorted.width}, gradient.options());
  dispatch_floating(dy.dtype(), [&]<class T>() {
    using A = Wide<T>;
    kernel::for_each_index(dy.device(), kernel::divide_up(sorted.count, kernel::SortedUses::chunk) * sorted.width,
                           kernel::SumChunks<T>{sorted, dy.data<T>(), sums.data<A>()});
    kernel::for_each_index(dy.device(), sums.numel(),
                           kernel::SumTokens<A>{sorted, sums.data<A>(), gradient.data<A>(), gradient.size(0)});
  });
  if (gradient.raw() != table.tensor.raw()) store({table.tensor}, gradient);
}

Tensor embedding(const Tensor& table, const Tensor& tokens) {
  require_floating("embedding", table);
  require_rank("embedding", "the table", table, 2);
  require(tokens.defined() && tokens.dtype() == DType::int64 && tokens.device() == table.device(),
          "embedding: the tokens must be int64 on {}, but are {}", table.device(), tokens);
  const Tensor rows = table.detach().contiguous();
  const Tensor indices = tokens.contiguous();
  const int64_t width = table.size(1);
  Shape shape = tokens.shape();
  shape.push_back(width);
  const Tensor y = empty(shape, table.options());
  const auto in_range = kernel::range_check(y.device(), table.size(0), "embedding: the token {} is outside [0, {})");
  dispatch_floating(y.dtype(), [&]<class T>() {
    kernel::for_each_row(y.device(), {indices.numel(), width},
                         kernel::Embed<T>{y.data<T>(), rows.data<T>(), indices.data<int64_t>(), width, in_range});
  });
  record({y}, {table}, {indices},
         [](Backward& b) { add_to_rows(b.destination(0), b.saved(0), b.grad(0).contiguous()); });
  return y;
}

}  // namespace tessera
