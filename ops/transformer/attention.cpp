#include <cmath>

#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/trace.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/loss/loss.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/transformer/attention.h>
#include <tessera/ops/transformer/attention_passes.h>
#include <tessera/ops/transformer/flash_kernels.h>

namespace tessera {
namespace {

/// In operators that an exporter knows. `qkv` is [B, N, 3, heads, D].
Tensor attention_spelled_out(const Tensor& qkv, double scale) {
  const auto part = [&](int64_t index) { return transpose(squeeze(slice(qkv, 2, index, index + 1), 2), 1, 2); };
  const Tensor queries = part(0) * scale;
  const Tensor weights = softmax(matmul(queries, transpose(part(1))));
  return transpose(matmul(weights, part(2)), 1, 2);
}

bool suits_flash(const Tensor& qkv) {
  return qkv.device().is_cuda() && qkv.dtype() == DType::bfloat16 && qkv.size(4) % 8 == 0 &&
         qkv.size(4) <= kernel::widest_flash_head;
}

/// Forward, or with a `doutput` backward.
void run_pass(const kernel::SoftmaxAttention& attention, const Tensor& doutput = {}, const Tensor& dqkv = {}) {
  const Tensor& qkv = attention.qkv;
  if (qkv.numel() == 0) return;
  if (!suits_flash(qkv))
    return doutput.defined() ? kernel::attend_back_by_gemms(attention, doutput, dqkv)
                             : kernel::attend_by_gemms(attention);
  if constexpr (kernel::with_cuda) {
    const int64_t padded = kernel::round_up(qkv.size(1), kernel::flash_tile);
    const Tensor terms = doutput.defined() ? empty({qkv.size(0), qkv.size(3), padded, 2}, wide_options(qkv)) : Tensor{};
    const kernel::FlashAttention pass{.samples = qkv.size(0),
                                      .tokens = static_cast<int>(qkv.size(1)),
                                      .heads = static_cast<int>(qkv.size(3)),
                                      .head_size = static_cast<int>(qkv.size(4)),
                                      .scale = static_cast<float>(attention.scale),
                                      .qkv = qkv.data<bfloat16>(),
                                      .output = attention.output.data<bfloat16>(),
                                      .logsumexp = attention.logsumexp.data<float>(),
                                      .doutput = doutput.data<bfloat16>(),
                                      .dqkv = dqkv.data<bfloat16>(),
                                      .query_terms = terms.data<float>()};
    const bool on_hopper = pass.head_size == kernel::hopper_flash_head && kernel::is_hopper(qkv.device());
    (on_hopper ? kernel::attend_on_hopper : kernel::attend_by_warps)(qkv.device(), pass);
  }
}

Tensor attend(const Tensor& qkv, double scale) {
  const Tensor output = empty({qkv.size(0), qkv.size(1), qkv.size(3), qkv.size(4)}, qkv.options());
  const Tensor logsumexp = empty({qkv.size(0), qkv.size(3), qkv.size(1)}, wide_options(qkv));
  run_pass({qkv.detach(), output, logsumexp, scale});
  record({output}, {qkv}, {qkv, output, logsumexp}, [scale](Backward& b) {
    const Tensor dqkv = empty(b.saved(0).shape(), b.saved(0).options());
    run_pass({b.saved(0), b.saved(1), b.saved(2), scale}, aligned_rows(b.grad(0)), dqkv);
    b.give(0, dqkv);
  });
  return output;
}

}  // namespace

Tensor softmax_attention(const Tensor& qkv, int64_t heads) {
  require_floating("softmax_attention", qkv);
  require_rank("softmax_attention", "qkv", qkv, 3);
  const int64_t width = qkv.size(2) / 3;
  require(heads > 0 && width > 0 && qkv.size(2) % 3 == 0 && width % heads == 0,
          "softmax_attention: the last axis of {} must hold a query, a key and a value for each of {} heads", qkv,
          heads);
  const int64_t head_size = width / heads;
  const double scale = 1 / std::sqrt(static_cast<double>(head_size));
  const Tensor parts = reshape(qkv, {qkv.size(0), qkv.size(1), 3, heads, head_size});
  return reshape(tracing() ? attention_spelled_out(parts, scale) : attend(aligned(parts), scale),
                 {qkv.size(0), qkv.size(1), width});
}

}  // namespace tessera
