#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/geometric/activation_kernels.h>
#include <tessera/ops/geometric/geometric.h>
#include <tessera/ops/geometric/positions.h>
#include <tessera/ops/rows.h>

namespace tessera {
namespace {

constexpr std::string_view activation_name = "geometric_attention_activation";

/// Rows of a width that gives each a warp, however long they are.
kernel::Rows warp_rows(const Tensor& logits) { return {rows_of(logits).count, 256}; }

template <class T>
kernel::Logits<T> describe(const Tensor& logits, const Tensor& mask, int64_t offset, bool normalize) {
  return {logits.data<T>(), mask.data<bool>(), logits.size(-2), logits.size(-1), offset, normalize};
}

Tensor dense_mask(const Tensor& mask, const Tensor& logits) {
  if (!mask.defined()) return {};
  require(mask.dtype() == DType::boolean && mask.device() == logits.device(),
          "{}: the mask must be bool on {}, but is {}", activation_name, logits.device(), mask);
  return mask
      .as_strided(logits.shape(), broadcast_strides(activation_name, mask.shape(), mask.strides(), logits.shape()))
      .contiguous();
}

}  // namespace

Tensor geometric_attention_activation(const Tensor& logits, const GeometricActivationOptions& options) {
  require_floating(activation_name, logits);
  require(logits.rank() >= 2, "{}: needs [..., queries, keys], but got {}", activation_name, logits);
  require_queries_among_keys(activation_name, logits.size(-2), logits.size(-1), options.pos_offset);
  const Tensor dense = logits.contiguous();
  const Tensor mask = dense_mask(options.mask, logits);
  const int64_t offset = options.pos_offset;
  const bool normalize = options.normalize;

  const Tensor weights = empty(logits.shape(), logits.options());
  dispatch_floating(logits.dtype(), [&]<class T>() {
    kernel::for_each_row(
        dense.device(), warp_rows(dense),
        kernel::GeometricActivation<T>{describe<T>(dense, mask, offset, normalize), weights.data<T>()});
  });
  record({weights}, {dense}, {dense, mask}, [offset, normalize](Backward& b) {
    const Tensor& z = b.saved(0);
    const Tensor d_weights = b.grad(0).contiguous();
    const Tensor dz = empty(z.shape(), z.options());
    dispatch_floating(z.dtype(), [&]<class T>() {
      kernel::for_each_row(z.device(), warp_rows(z),
                           kernel::GeometricActivationGradient<T>{describe<T>(z, b.saved(1), offset, normalize),
                                                                  d_weights.data<T>(), dz.data<T>()});
    });
    b.give(0, dz);
  });
  return weights;
}

}  // namespace tessera
