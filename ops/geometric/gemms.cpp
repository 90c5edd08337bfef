// Geometric attention as GEMMs around the activation. The logits exist for only a chunk of the queries at a time, and
// the backward pass computes them again.
#include <algorithm>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/geometric/activation_kernels.h>
#include <tessera/ops/geometric/gemm_kernels.h>
#include <tessera/ops/geometric/passes.h>
#include <tessera/ops/ops.h>

namespace tessera::geometric {
namespace {

using kernel::QueryChunk;

/// [B * H, rows, depth], in the wide type.
Tensor matrices_of(const Tensor& x) { return reshape(x.to(wide(x.dtype())), {x.size(0) * x.size(1), x.size(2), x.size(3)}); }

Tensor heads_in(const Tensor& matrices, const QueryChunk& chunk) { return slice(matrices, 0, chunk.first_head, chunk.first_head + chunk.heads); }
Tensor queries_in(const Tensor& matrices, const QueryChunk& chunk) {
  return slice(heads_in(matrices, chunk), 1, chunk.first_query, chunk.first_query + chunk.queries);
}

class Chunks {
 public:
  explicit Chunks(const Problem& problem) : q(matrices_of(problem.q)), k(matrices_of(problem.k)), v(matrices_of(problem.v)), problem_(problem) {}

  /// Calls `visit(chunk, logits, weights)`.
  void each(const std::function<void(const QueryChunk&, const Tensor&, const Tensor&)>& visit) const {
    const int64_t rows = std::max<int64_t>(most_logits / k.size(1), 1);
    const int64_t queries = std::min(rows, q.size(1));
    const int64_t heads = kernel::divide_up(q.size(0), kernel::divide_up(q.size(0), rows / queries));
    for (int64_t head = 0; head < q.size(0); head += heads) {
      for (int64_t query = 0; query < q.size(1); query += queries) {
        const QueryChunk chunk{head, std::min(heads, q.size(0) - head), query, std::min(queries, q.size(1) - query)};
        const Tensor logits = logits_of(chunk);
        const Tensor weights = empty_like(logits);
        dispatch_wide(logits.dtype(), [&]<class A>() {
          kernel::for_each_row(q.device(), warp_rows(chunk), kernel::GeometricActivation<A>{describe<A>(chunk, logits), weights.data<A>()});
        });
        visit(chunk, logits, weights);
      }
    }
  }

  static kernel::Rows warp_rows(const QueryChunk& chunk) { return {chunk.heads * chunk.queries, 256}; }

  template <class A>
  kernel::Logits<A> describe(const QueryChunk& chunk, const Tensor& logits) const {
    return {logits.data<A>(), nullptr, chunk.queries, k.size(1), problem_.options.pos_offset + chunk.first_query, problem_.options.normalize};
  }

  Tensor q;
  Tensor k;
  Tensor v;

 private:
  static constexpr int64_t most_logits = 1 << 25;

  Tensor logits_of(const QueryChunk& chunk) const {
    Tensor logits = empty({chunk.heads, chunk.queries, k.size(1)}, q.options());
    multiply_into({logits}, queries_in(q, chunk), transpose(heads_in(k, chunk)));
    dispatch_floating(problem_.q.dtype(), [&]<class T>() {
      kernel::for_each_row(q.device(), warp_rows(chunk), kernel::MakeLogits<T>{problem_.arguments<T>(), chunk, logits.data<Wide<T>>()});
    });
    return logits;
  }

  const Problem& problem_;
};

}  // namespace

void attend_by_gemms(const Problem& problem, const Tensor& result) {
  const NoGrad no_grad;
  const Chunks chunks(problem);
  const Tensor results = empty({problem.heads(), result.size(2), result.size(3)}, chunks.q.options());
  chunks.each([&](const QueryChunk& chunk, const Tensor&, const Tensor& weights) {
    multiply_into({queries_in(results, chunk)}, weights, heads_in(chunks.v, chunk));
  });
  store({result}, reshape(results, result.shape()));
}

Gradients differentiate_by_gemms(const Problem& problem, const Tensor& d_result, const Tensor& d_sides) {
  const Chunks chunks(problem);
  const Tensor d_results = matrices_of(d_result);
  const auto like = [](const Tensor& x) { return empty(x.shape(), x.options()); };
  const Gradients sums{like(chunks.q), like(chunks.k), like(chunks.v)};
  const bool has_sides = problem.options.back.defined() || problem.options.front.defined();
  chunks.each([&](const QueryChunk& chunk, const Tensor& logits, const Tensor& weights) {
    const bool add = chunk.first_query > 0;
    multiply_into({heads_in(sums.v, chunk), add}, transpose(weights), queries_in(d_results, chunk));
    const Tensor d_weights = empty_like(logits);
    multiply_into({d_weights}, queries_in(d_results, chunk), transpose(heads_in(chunks.v, chunk)));
    const Tensor& d_logits = weights;
    dispatch_wide(logits.dtype(), [&]<class A>() {
      kernel::for_each_row(logits.device(), Chunks::warp_rows(chunk),
                           kernel::GeometricActivationGradient<A>{chunks.describe<A>(chunk, logits), d_weights.data<A>(), d_logits.data<A>()});
      if (!has_sides) return;
      kernel::for_each_row(logits.device(), Chunks::warp_rows(chunk),
                           kernel::SumSides<A>{chunk, chunks.q.size(1), logits.size(2), problem.options.pos_offset, d_logits.data<A>(), d_sides.data<A>()});
    });
    multiply_into({queries_in(sums.q, chunk)}, d_logits, heads_in(chunks.k, chunk));
    multiply_into({heads_in(sums.k, chunk), add}, transpose(d_logits), queries_in(chunks.q, chunk));
  });
  const double scale = problem.options.scale.value_or(1);
  return {reshape(sums.q * scale, problem.q.shape()), reshape(sums.k * scale, problem.k.shape()), reshape(sums.v, problem.v.shape())};
}

}  // namespace tessera::geometric
