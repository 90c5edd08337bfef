#include <algorithm>
#include <memory>

#include <tessera/core/graph.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/optim/kernels.h>
#include <tessera/ops/optim/update.h>
#include <tessera/ops/reduce/reduce.h>

namespace tessera {
namespace {

void check(const UpdateTarget& target, TensorOptions options) {
  const Tensor& master = target.master;
  require_exactly("optimizer", "a parameter", master, master.shape(), options);
  for (const Tensor& tensor : {target.gradient, target.copy, target.first, target.second}) {
    require(!tensor.defined() || (tensor.shape() == master.shape() && tensor.device() == master.device() &&
                                  tensor.is_dense() && same_layout(master.shape(), master.strides(), tensor.strides())),
            "optimizer: {} is not laid out like its parameter, {}", tensor, master);
  }
}

template <class A>
std::vector<kernel::Piece<A>> cut_into_pieces(const std::vector<UpdateTarget>& targets) {
  std::vector<kernel::Piece<A>> pieces;
  for (const UpdateTarget& target : targets) {
    const kernel::Piece<A> whole{target.master.data<A>(), target.gradient.data<A>(), target.copy.data<bfloat16>(),
                                 target.first.data<A>(),  target.second.data<A>(),   target.steps.data<int64_t>()};
    for (int64_t at = 0, size = target.master.numel(); at < size; at += kernel::piece_elements) {
      const auto from = [at](auto* data) { return data != nullptr ? data + at : nullptr; };
      pieces.push_back({from(whole.master), from(whole.gradient), from(whole.copy), from(whole.first),
                        from(whole.second), whole.steps, at == 0 && whole.steps != nullptr,
                        std::min(kernel::piece_elements, size - at), target.rule});
    }
  }
  return pieces;
}

/// Calls `body(pieces, rows)` with the table's typed address.
void with_pieces(const Tensor& table, DType dtype, const auto& body) {
  dispatch_wide(dtype, [&]<class A>() {
    body(static_cast<const kernel::Piece<A>*>(table.raw()), kernel::Rows{table.size(0), kernel::piece_elements});
  });
}

}  // namespace

void begin_step(const Tensor& steps, const Tensor& failed_step, const Tensor& check) {
  kernel::for_each_index(steps.device(), 1,
                         kernel::BeginStep{steps.data<int64_t>(), failed_step.data<int64_t>(), check.data<double>()});
}

void TensorBatch::assign(std::vector<UpdateTarget> targets, TensorOptions options) {
  for (const UpdateTarget& target : targets) check(target, options);
  dispatch_wide(options.dtype, [&]<class A>() {
    using Piece = kernel::Piece<A>;
    const std::vector<Piece> pieces = cut_into_pieces<A>(targets);
    const auto* known = static_cast<const Piece*>(host_table_.raw());
    if (table_.defined() && std::equal(pieces.begin(), pieces.end(), known, known + table_.size(0))) return;
    require_host_access("changing which parameters have gradients");
    const Tensor host = empty({std::ssize(pieces), sizeof(Piece)}, {.dtype = DType::uint8});
    std::uninitialized_copy(pieces.begin(), pieces.end(), static_cast<Piece*>(host.raw()));
    table_ = host.to(options.device);
    host_table_ = host;
  });
  targets_ = std::move(targets);
  options_ = options;
}

Tensor TensorBatch::gradient_norm() const {
  const Tensor sums = empty({table_.size(0)}, {DType::float64, options_.device});
  with_pieces(table_, options_.dtype, [&]<class A>(const kernel::Piece<A>* pieces, kernel::Rows rows) {
    kernel::for_each_row(options_.device, rows, kernel::SumGradientSquares<A>{pieces, sums.data<double>()});
  });
  return sqrt(sum(sums));
}

void TensorBatch::update(const StepControl& control) const {
  const auto* failed_step = control.failed_step.data<int64_t>();
  with_pieces(table_, options_.dtype, [&]<class A>(const kernel::Piece<A>* pieces, kernel::Rows rows) {
    kernel::for_each_row(
        options_.device, rows,
        kernel::UpdatePieces<A>{pieces, control.lr.data<double>(), failed_step, control.gradient_scale.data<double>()});
    if (std::any_of(targets_.begin(), targets_.end(), [](const UpdateTarget& one) { return one.steps.defined(); })) {
      kernel::for_each_index(options_.device, rows.count, kernel::CountSteps<A>{pieces, failed_step});
    }
  });
  for (const UpdateTarget& target : targets_) {
    target.master.mark_changed();
    if (target.copy.defined()) target.copy.mark_changed();
  }
}

}  // namespace tessera
