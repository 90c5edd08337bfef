// Geometric attention as GEMMs around the activation. The products exist for only a chunk of the queries at a time, and
// the backward pass computes them again.
#include <algorithm>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/geometric/gemm_kernels.h>
#include <tessera/ops/geometric/passes.h>
#include <tessera/ops/ops.h>

namespace tessera::geometric {
namespace {

using kernel::QueryChunk;

/// [B * H, rows, depth], in the wide type.
Tensor matrices_of(const Tensor& x) {
  return reshape(x.to(wide(x.dtype())), {x.size(0) * x.size(1), x.size(2), x.size(3)});
}

Tensor heads_in(const Tensor& matrices, const QueryChunk& chunk) {
  return slice(matrices, 0, chunk.first_head, chunk.first_head + chunk.heads);
}
Tensor queries_in(const Tensor& matrices, const QueryChunk& chunk) {
  return slice(heads_in(matrices, chunk), 1, chunk.first_query, chunk.first_query + chunk.queries);
}

class Chunks {
 public:
  explicit Chunks(const Problem& problem)
      : q(matrices_of(problem.q)), k(matrices_of(problem.k)), v(matrices_of(problem.v)), problem_(problem) {}

  /// Calls `visit(chunk, its products q . k)`.
  void each(const std::function<void(const QueryChunk&, const Tensor&)>& visit) const {
    constexpr int64_t most_products = 40'000'000;
    const int64_t rows = std::max<int64_t>(most_products / k.size(1), 1);
    const int64_t queries = std::min(rows, q.size(1));
    const int64_t heads = kernel::divide_up(q.size(0), kernel::divide_up(q.size(0), rows / queries));
    // A float32 GEMM is faster if its second matrix is stored as it is used.
    const Tensor key_columns = transpose(k).contiguous();
    for (int64_t head = 0; head < q.size(0); head += heads) {
      for (int64_t query = 0; query < q.size(1); query += queries) {
        const QueryChunk chunk{head, std::min(heads, q.size(0) - head), query, std::min(queries, q.size(1) - query)};
        visit(chunk, matmul(queries_in(q, chunk), heads_in(key_columns, chunk)));
      }
    }
  }

  /// Runs the activation's kernel that `make(logits)` gives.
  void run(const QueryChunk& chunk, const Tensor& products, const auto& make) const {
    dispatch_floating(problem_.q.dtype(), [&]<class T>() {
      const GeometricAttentionOptions& options = problem_.options;
      const kernel::Logits<Wide<T>> logits{
          products.data<Wide<T>>(), nullptr, chunk.queries, k.size(1), options.pos_offset + chunk.first_query,
          options.normalize};
      launch(chunk, problem_.arguments<T>(), make(logits));
    });
  }

  Tensor q;
  Tensor k;
  Tensor v;

 private:
  template <class T, template <class> class Pass>
  void launch(const QueryChunk& chunk, const kernel::Attention<T>& attention, const Pass<Wide<T>>& pass) const {
    constexpr int64_t width_for_a_warp = 256;
    kernel::for_each_row(q.device(), {chunk.heads * chunk.queries, width_for_a_warp},
                         kernel::OnProducts<T, Pass>{attention, chunk, pass});
  }

  const Problem& problem_;
};

}  // namespace

void attend_by_gemms(const Problem& problem, const Tensor& result) {
  const NoGrad no_grad;
  const Chunks chunks(problem);
  const Tensor results = empty({problem.heads(), result.size(2), result.size(3)}, chunks.q.options());
  chunks.each([&](const QueryChunk& chunk, const Tensor& products) {
    const Tensor weights = empty_like(products);
    chunks.run(chunk, products, [&]<class A>(const kernel::Logits<A>& logits) {
      return kernel::GeometricActivation<A>{logits, weights.data<A>()};
    });
    multiply_into({queries_in(results, chunk)}, weights, heads_in(chunks.v, chunk));
  });
  store({result}, reshape(results, result.shape()));
}

Gradients differentiate_by_gemms(const Problem& problem, const Tensor& d_result, const Tensor& d_sides) {
  const Chunks chunks(problem);
  const Tensor d_results = matrices_of(d_result);
  const auto like = [](const Tensor& x) { return empty(x.shape(), x.options()); };
  const Gradients sums{like(chunks.q), like(chunks.k), like(chunks.v)};
  const Tensor value_columns = transpose(chunks.v).contiguous();
  const Tensor side_sums = reshape(d_sides, {problem.heads(), -1, 2});
  chunks.each([&](const QueryChunk& chunk, const Tensor& products) {
    const Tensor d_weights = matmul(queries_in(d_results, chunk), heads_in(value_columns, chunk));
    const Tensor& weights = products;
    const Tensor& d_logits = d_weights;
    chunks.run(chunk, products, [&]<class A>(const kernel::Logits<A>& logits) {
      return kernel::GeometricActivationGradient<A>{logits, d_weights.data<A>(), d_logits.data<A>(), weights.data<A>(),
                                                    queries_in(side_sums, chunk).data<A>()};
    });
    const bool add = chunk.first_query > 0;
    multiply_into({heads_in(sums.v, chunk), add}, transpose(weights), queries_in(d_results, chunk));
    multiply_into({queries_in(sums.q, chunk)}, d_logits, heads_in(chunks.k, chunk));
    multiply_into({heads_in(sums.k, chunk), add}, transpose(d_logits), queries_in(chunks.q, chunk));
  });
  const double scale = problem.options.scale.value_or(1);
  return {reshape(sums.q * scale, problem.q.shape()), reshape(sums.k * scale, problem.k.shape()),
          reshape(sums.v, problem.v.shape())};
}

}  // namespace tessera::geometric
