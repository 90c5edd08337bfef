#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/geometric/passes.h>
#include <tessera/ops/reduce/reduce.h>

namespace tessera::geometric {
namespace {

/// The waves over a problem, and the launches that both passes make.
template <class T>
class Bands {
 public:
  using A = Wide<T>;

  Bands(const Problem& problem, const Tensor& reach, const Tensor& head_reach = {})
      : attention(problem.arguments<T>()),
        wave{.first = 0,
             .slots = 2 * std::min(attention.keys, 64),
             .queries = attention.queries,
             .keys = attention.keys,
             .offset = attention.offset,
             .reach = reach.data<int>(),
             .head_reach = head_reach.data<int>()},
        options_(wide_options(problem.q)),
        rows_(problem.rows()) {}

  Tensor make_band() const { return empty({rows_, wave.slots}, options_); }

  /// Moves to the next wave, if there is one.
  bool advance() { return (wave.first += wave.slots / 2) < wave.keys; }

  void multiply(const Tensor& band, const kernel::Heads<T>& of_queries, const kernel::Heads<T>& of_keys,
                int depth) const {
    kernel::for_each_row(options_.device, {rows_, options_.device.is_cuda() ? depth : depth * wave.slots},
                         kernel::BandProducts<T>{wave, band.data<A>(), of_queries, of_keys, depth});
  }

  void add_to(const Tensor& sums, const Tensor& band, const kernel::Heads<T>& terms, bool transposed = false) const {
    const kernel::BandSums<T> add{wave,      band.data<A>(), terms, sums.data<A>(), static_cast<int>(sums.size(-1)),
                                  transposed};
    kernel::for_each_index(options_.device, attention.heads * sums.size(2) * add.runs(), add);
  }

  kernel::Attention<T> attention;
  kernel::Wave wave;

 private:
  TensorOptions options_;
  int64_t rows_;
};

}  // namespace

Kept attend_in_bands(const Problem& problem, const Tensor& result) {
  const TensorOptions options = wide_options(result);
  const Shape queries{problem.heads(), result.size(2)};
  const Kept kept{.results = zeros(result.shape(), options),
                  .totals = zeros(queries, options),
                  .reach = full(queries, static_cast<double>(problem.k.size(2)), {DType::int32, options.device})};
  const Tensor unmatched = ones(queries, options);
  dispatch_floating(result.dtype(), [&]<class T>() {
    using A = Wide<T>;
    Bands<T> bands(problem, kept.reach);
    const kernel::Attention<T>& attention = bands.attention;
    const Tensor band = bands.make_band();
    do {
      bands.multiply(band, attention.q, attention.k, attention.depth);
      kernel::for_each_index(
          options.device, problem.rows(),
          kernel::BandWeights<T>{attention, bands.wave, band.data<A>(), unmatched.data<A>(), kept.totals.data<A>()});
      bands.add_to(kept.results, band, attention.v);
    } while (bands.advance());
    kernel::for_each_row(options.device, {problem.rows(), attention.value_depth},
                         kernel::FinishResults<T>{heads_of<T>(result), kept.results.data<A>(), kept.totals.data<A>(),
                                                  attention.queries, attention.value_depth, attention.normalize});
  });
  return kept;
}

Gradients differentiate_in_bands(const Problem& problem, const Kept& kept, const Tensor& d_result,
                                 const Tensor& carries) {
  const TensorOptions options = wide_options(d_result);
  const Gradients sums{zeros(problem.q.shape(), options), zeros(problem.k.shape(), options),
                       zeros(problem.v.shape(), options)};
  const Tensor head_reach = max(kept.reach, {1});
  dispatch_floating(d_result.dtype(), [&]<class T>() {
    using A = Wide<T>;
    Bands<T> bands(problem, kept.reach, head_reach);
    const kernel::Attention<T>& attention = bands.attention;
    kernel::for_each_row(
        options.device, {problem.rows(), attention.value_depth},
        kernel::StartCarries<T>{carries_of<A>(carries), kept.totals.data<A>(), kept.results.data<A>(),
                                heads_of<T>(d_result), attention.queries, attention.value_depth, attention.normalize});
    const Tensor band = bands.make_band();
    const Tensor d_band = bands.make_band();
    do {
      bands.multiply(band, attention.q, attention.k, attention.depth);
      bands.multiply(d_band, heads_of<T>(d_result), attention.v, attention.value_depth);
      kernel::for_each_index(
          options.device, problem.rows(),
          kernel::BandGradients<T>{attention, bands.wave, band.data<A>(), d_band.data<A>(), carries_of<A>(carries)});
      bands.add_to(sums.q, d_band, attention.k);
      bands.add_to(sums.k, d_band, attention.q, /*transposed=*/true);
      bands.add_to(sums.v, band, heads_of<T>(d_result), /*transposed=*/true);
    } while (bands.advance());
  });
  return sums;
}

}  // namespace tessera::geometric
