#include <algorithm>

#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/tokens/column_sums.h>
#include <tessera/ops/tokens/layer_norm.h>
#include <tessera/ops/transformer/residual.h>
#include <tessera/ops/transformer/residual_kernels.h>

namespace tessera {
namespace {

/// The inputs as they are recorded, with the vectors in the order of their column sums; then what else is saved.
enum ResidualSlot : size_t { stream_at, x_at, weight_at, bias_at, x_bias_at, scale_at, factors_at, z_at, moments_at };

template <class T>
kernel::Residual<T> residual_of(const std::vector<Tensor>& slots, const Tensor& like_stream) {
  using A = Wide<T>;
  return {.width = like_stream.size(-1),
          .sample_rows = rows_of(like_stream).count / std::max<int64_t>(like_stream.size(0), 1),
          .x = slots[x_at].data<T>(),
          .x_bias = slots[x_bias_at].data<A>(),
          .scale = slots[scale_at].data<A>(),
          .factors = slots[factors_at].data<A>(),
          .z = slots[z_at].data<A>(),
          .weight = slots[weight_at].data<A>(),
          .moments = static_cast<kernel::Pair<A>*>(slots[moments_at].raw())};
}

bool fits_registers(const Tensor& stream) {
  const kernel::Rows rows = rows_of(stream);
  return stream.device().is_cuda() && stream.dtype() == DType::float32 && rows.width % 4 == 0 &&
         rows.width <= kernel::widest_held_residual && 0 < rows.count && rows.count <= INT32_MAX;
}

/// Says whether the one-pass kernel has taken it.
template <template <class> class Pass, class T>
bool ran_in_registers(const Tensor& stream, const Pass<T>& pass) {
  if constexpr (kernel::with_cuda && !std::is_same_v<T, double>) {
    if (fits_registers(stream)) kernel::run_in_registers(stream.device(), rows_of(stream).count, pass);
  }
  return fits_registers(stream);
}

void residual_back(Backward& b, DType dtype) {
  std::vector<Tensor> slots;
  for (size_t slot = 0; slot <= moments_at; ++slot) slots.push_back(b.saved(slot));
  const bool normed = slots[moments_at].defined();
  const Tensor dz = aligned_rows(b.grad(0));
  const Tensor dy = normed ? aligned_rows(b.grad(1)) : Tensor{};
  const Tensor means = normed ? empty_like(slots[moments_at]) : Tensor{};
  const Tensor dstream = normed ? empty(dz.shape(), dz.options()) : Tensor{};
  const Tensor dx = b.needs(x_at) ? empty(dz.shape(), {dtype, dz.device()}) : Tensor{};
  kernel::Columns cut = kernel::cut_columns(dz.device(), rows_of(dz).count, dz.size(-1), {});
  if constexpr (kernel::with_cuda) {
    if (fits_registers(dz)) cut.parts = kernel::held_residual_parts(cut.rows, cut.columns);
  }
  const Tensor sums = empty({kernel::ResidualGradients<float>::sum_count, cut.columns, cut.parts}, dz.options());
  dispatch_floating(dtype, [&]<class T>() {
    using A = Wide<T>;
    const kernel::Residual<T> residual = residual_of<T>(slots, dz);
    auto* row_means = static_cast<kernel::Pair<A>*>(means.raw());
    const kernel::ResidualGradients<T> gradients{residual,          dz.data<A>(), dy.data<T>(),   row_means,
                                                 dstream.data<A>(), dx.data<T>(), sums.data<A>(), cut.parts};
    if (ran_in_registers(dz, gradients)) return;
    if (normed)
      kernel::for_each_row(dz.device(), rows_of(dz), kernel::ResidualRowMeans<T>{residual, dy.data<T>(), row_means});
    kernel::for_each_column(dz.device(), cut, gradients);
  });
  b.give(stream_at, normed ? dstream : dz);
  b.give(x_at, dx);
  finish_column_sums(b, weight_at, sums);
}

/// Undefined if all samples are kept.
Tensor sample_factors(std::string_view name, const DropoutMask& mask, const Tensor& stream) {
  if (mask.probability == 0) return {};
  const Tensor factors = empty({stream.size(0), 1}, stream.options());
  dispatch_wide(stream.dtype(), [&]<class A>() {
    kernel::for_each_index(stream.device(), stream.size(0),
                           kernel::SampleFactors<A>{mask_over(name, mask, factors, 1), factors.data<A>()});
  });
  return factors;
}

std::vector<Tensor> residual_inputs(std::string_view name, const Tensor& stream, const Branch& branch,
                                    const PreNorm& norm) {
  require_floating(name, stream);
  require(stream.rank() >= 2 && stream.dtype() == wide(norm.dtype),
          "{}: beside {} the stream must be {} [B, ..., width], but is {}", name, norm.dtype, wide(norm.dtype), stream);
  if (branch.x.defined()) require_exactly(name, "the branch", branch.x, stream.shape(), {norm.dtype, stream.device()});
  std::vector<Tensor> inputs{aligned_rows(stream), aligned_rows(branch.x)};
  for (const Tensor& vector : {norm.weight, norm.bias, branch.bias, branch.scale}) {
    if (vector.defined()) require_exactly(name, "each vector", vector, {stream.size(-1)}, stream.options());
    // One kernel writes the gradients of all the vectors, so no two may be the same.
    const bool repeats = vector.requires_grad() && std::ranges::any_of(inputs, [&](const Tensor& other) {
                           return other.defined() && other.variable() == vector.variable();
                         });
    inputs.push_back(aligned_rows(repeats ? vector.clone() : vector));
  }
  return inputs;
}

/// In operators that an exporter knows.
NormedStream residual_spelled_out(const Tensor& stream, const Branch& branch, const PreNorm& norm) {
  require(branch.stochastic_depth.probability == 0, "stochastic depth is for training, and cannot be traced");
  Tensor term = branch.x;
  if (branch.bias.defined()) term = term + branch.bias;
  if (branch.scale.defined()) term = term * branch.scale;
  const Tensor z = term.defined() ? stream + term : stream;
  return {z, norm.weight.defined() ? layer_norm(z, norm.weight, norm.bias, {.eps = norm.eps}) : Tensor{}};
}

NormedStream advance_stream(std::string_view name, const Tensor& stream, const Branch& branch, const PreNorm& norm) {
  if (tracing()) return residual_spelled_out(stream, branch, norm);
  const std::vector<Tensor> inputs = residual_inputs(name, stream, branch, norm);
  const bool normed = norm.weight.defined();
  const Tensor z = branch.x.defined() ? empty(stream.shape(), stream.options()) : inputs[stream_at].detach();
  const Tensor y = normed ? empty(stream.shape(), {norm.dtype, stream.device()}) : Tensor{};
  std::vector<Tensor> slots = inputs;
  slots.push_back(sample_factors(name, branch.stochastic_depth, stream));
  slots.push_back(z);
  slots.push_back(normed ? empty({rows_of(z).count, 2}, z.options()) : Tensor{});
  dispatch_floating(norm.dtype, [&]<class T>() {
    using A = Wide<T>;
    const kernel::AddAndNorm<T> pass{residual_of<T>(slots, z), slots[stream_at].data<A>(), slots[bias_at].data<A>(),
                                     A(norm.eps), y.data<T>()};
    if (!ran_in_registers(z, pass)) kernel::for_each_row(z.device(), rows_of(z), pass);
  });

  slots[stream_at] = {};  // the gradients need no more than is left
  if (!branch.scale.requires_grad()) slots[x_at] = {};
  if (!normed) slots[z_at] = {};
  record(normed ? std::vector{z, y} : std::vector{z}, inputs, slots,
         [dtype = norm.dtype](Backward& b) { residual_back(b, dtype); });
  return {z, y};
}

}  // namespace

Tensor add_branch(const Tensor& stream, const Branch& branch) {
  require_floating("add_branch", branch.x);
  return advance_stream("add_branch", stream, branch, {.dtype = branch.x.dtype()}).stream;
}

NormedStream add_branch_and_norm(const Tensor& stream, const Branch& branch, const PreNorm& norm) {
  require(norm.weight.defined() && norm.bias.defined() && norm.eps >= 0,
          "add_branch_and_norm: the norm needs a weight, a bias, and an eps that is not negative");
  return advance_stream("add_branch_and_norm", stream, branch.x.defined() ? branch : Branch{}, norm);
}

}  // namespace tessera
