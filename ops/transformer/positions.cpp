#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/ops/transformer/positions.h>
#include <tessera/ops/transformer/positions_kernels.h>

namespace tessera {

Tensor resampling_matrix(int64_t from, int64_t to, Resampling resampling, TensorOptions options) {
  if (tracing())
    return traced("resampling_matrix", {}, {{"resampling", static_cast<int>(resampling)}},
                  [&] { return resampling_matrix(from, to, resampling, options); });
  require(from > 0 && to > 0, "resampling_matrix: the sizes {} and {} must be positive", from, to);
  require(options.dtype == DType::float32 || options.dtype == DType::float64,
          "resampling_matrix: needs float32 or float64, but got {}", options.dtype);
  const bool corners = resampling == Resampling::aligned_corners;
  const double step = corners ? static_cast<double>(from - 1) / static_cast<double>(std::max<int64_t>(to - 1, 1))
                              : static_cast<double>(from) / static_cast<double>(to);
  const Tensor matrix = empty({to, from}, options);
  dispatch_wide(options.dtype, [&]<class A>() {
    kernel::for_each_index(options.device, to,
                           kernel::CubicWeights<A>{from, corners ? 0 : (step - 1) / 2, step,
                                                   resampling == Resampling::antialiased, matrix.data<A>()});
  });
  return matrix;
}

Tensor resample_grid(const Tensor& table, std::array<int64_t, 2> size, Resampling resampling) {
  require_rank("resample_grid", "the table", table, 3);
  if (table.size(0) == size[0] && table.size(1) == size[1]) return table;
  const Tensor down = resampling_matrix(table.size(0), size[0], resampling, table.options());
  const Tensor across = resampling_matrix(table.size(1), size[1], resampling, table.options());
  return matmul(across, reshape(matmul(down, flatten(table, 1)), {size[0], table.size(1), table.size(2)}));
}

Tensor prepend_tokens(const Tensor& shared, const Tensor& tokens) {
  if (tracing()) return traced("prepend_tokens", {shared, tokens}, {}, [&] { return prepend_tokens(shared, tokens); });
  require_rank("prepend_tokens", "what is shared", shared, 3);
  require_rank("prepend_tokens", "the batch", tokens, 3);
  require_exactly("prepend_tokens", "what is shared", shared, {1, shared.size(1), tokens.size(2)}, tokens.options());
  return concatenate({expand(shared, {tokens.size(0), shared.size(1), shared.size(2)}), tokens}, 1);
}

}  // namespace tessera
