// Attention as batched GEMMs around a softmax, for any device, type and size. The N x N matrices exist for only a chunk
// of the heads at a time, and the backward pass computes them again. No sum crosses a head, so the order is fixed.
#include <algorithm>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/ops/transformer/attention_kernels.h>
#include <tessera/ops/transformer/attention_passes.h>

namespace tessera::kernel {
namespace {

/// [B, N, parts, heads, D], or the same without `parts`, seen as [parts, B, heads, N, D].
Tensor heads_first(const Tensor& x) { return permute(x.rank() == 4 ? unsqueeze(x, 2) : x, {2, 0, 3, 1, 4}); }

/// A matrix [N, D] for each part, sample and head, which is how a batched GEMM takes them.
class HeadMatrices {
 public:
  static HeadMatrices like(const Tensor& x) { return HeadMatrices(empty(heads_first(x).shape(), x.options())); }
  static HeadMatrices of(const Tensor& x) { return HeadMatrices(heads_first(x).contiguous()); }

  Tensor chunk(int64_t part, int64_t first, int64_t count) const {
    const Tensor matrices = reshape(slice(all_, 0, part, part + 1), {-1, all_.size(3), all_.size(4)});
    return slice(matrices, 0, first, first + count);
  }

  void write_to(const Tensor& x) const { store({heads_first(x)}, all_); }

 private:
  explicit HeadMatrices(Tensor all) : all_(std::move(all)) {}
  Tensor all_;
};

enum QkvPart : int64_t { queries, keys, values };

/// Rows start where a GEMM can read whole packs.
int64_t padded_row(int64_t tokens) { return round_up(tokens, pack_width); }

Tensor square_matrices(int64_t count, int64_t tokens, TensorOptions options) {
  return slice(empty({count, tokens, padded_row(tokens)}, options), 2, 0, tokens);
}

/// Calls `visit(first, count)`. A CPU's chunk stays in its cache, and a GPU's is large enough to fill it.
void for_each_chunk(const SoftmaxAttention& attention, const std::function<void(int64_t, int64_t)>& visit) {
  const int64_t tokens = attention.qkv.size(1);
  const int64_t heads = attention.logsumexp.numel() / tokens;
  const int64_t most_scores = attention.qkv.device().is_cuda() ? 1 << 25 : 1 << 20;
  const int64_t chunk = std::max<int64_t>(most_scores / (tokens * tokens), 1);
  for (int64_t first = 0; first < heads; first += chunk) visit(first, std::min(chunk, heads - first));
}

}  // namespace

void attend_by_gemms(const SoftmaxAttention& attention) {
  const Tensor& qkv = attention.qkv;
  const int64_t tokens = qkv.size(1);
  const auto inputs = HeadMatrices::of(qkv);
  const auto outputs = HeadMatrices::like(attention.output);
  for_each_chunk(attention, [&](int64_t first, int64_t count) {
    const Tensor scores = square_matrices(count, tokens, wide_options(qkv));
    const Tensor weights = square_matrices(count, tokens, qkv.options());
    multiply_into({scores}, inputs.chunk(queries, first, count), transpose(inputs.chunk(keys, first, count)));
    dispatch_floating(qkv.dtype(), [&]<class T>() {
      using A = Wide<T>;
      for_each_row(qkv.device(), {count * tokens, tokens},
                   AttentionWeights<T>{tokens, padded_row(tokens), A(attention.scale), scores.data<A>(),
                                       weights.data<T>(), attention.logsumexp.data<A>() + first * tokens});
    });
    multiply_into({outputs.chunk(0, first, count)}, weights, inputs.chunk(values, first, count));
  });
  outputs.write_to(attention.output);
}

void attend_back_by_gemms(const SoftmaxAttention& attention, const Tensor& doutput, const Tensor& dqkv) {
  const Tensor& qkv = attention.qkv;
  const int64_t tokens = qkv.size(1);
  const auto inputs = HeadMatrices::of(qkv);
  const auto doutputs = HeadMatrices::of(doutput);
  const auto dinputs = HeadMatrices::like(dqkv);
  for_each_chunk(attention, [&](int64_t first, int64_t count) {
    const auto input = [&](QkvPart part) { return inputs.chunk(part, first, count); };
    const auto gradient = [&](QkvPart part) { return Destination{dinputs.chunk(part, first, count)}; };
    const Tensor dy = doutputs.chunk(0, first, count);
    const Tensor scores = square_matrices(count, tokens, wide_options(qkv));
    const Tensor dweights = square_matrices(count, tokens, wide_options(qkv));
    const Tensor weights = square_matrices(count, tokens, qkv.options());
    const Tensor dscores = square_matrices(count, tokens, qkv.options());
    multiply_into({scores}, input(queries), transpose(input(keys)));
    multiply_into({dweights}, dy, transpose(input(values)));
    dispatch_floating(qkv.dtype(), [&]<class T>() {
      using A = Wide<T>;
      for_each_row(qkv.device(), {count * tokens, tokens},
                   AttentionScoreGradient<T>{tokens, padded_row(tokens), A(attention.scale), scores.data<A>(),
                                             attention.logsumexp.data<A>() + first * tokens, dweights.data<A>(),
                                             weights.data<T>(), dscores.data<T>()});
    });
    multiply_into(gradient(queries), dscores, input(keys));
    multiply_into(gradient(keys), transpose(dscores), input(queries));
    multiply_into(gradient(values), transpose(weights), dy);
  });
  dinputs.write_to(dqkv);
}

}  // namespace tessera::kernel
