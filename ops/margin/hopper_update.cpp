// The factors of a step's micro-batches, laid out for the kernel that multiplies and updates at once.
#include <algorithm>
#include <numeric>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/margin/gradient.h>
#include <tessera/ops/margin/gradient_kernels.h>
#include <tessera/ops/margin/hopper_kernels.h>
#include <tessera/ops/ops.h>

namespace tessera {
namespace {

Tensor joined(const std::vector<Tensor>& parts) { return parts.size() == 1 ? parts.front() : concatenate(parts); }

/// The transposes of `parts` side by side, each padded with zeros.
Tensor transposed_factors(const std::vector<Tensor>& parts) {
  std::vector<int64_t> begins{0};
  for (const Tensor& part : parts)
    begins.push_back(begins.back() + kernel::round_up(part.size(0), kernel::factor_alignment));
  const Tensor factors = zeros({parts.front().size(1), begins.back()}, parts.front().options());
  for (size_t i = 0; i < parts.size(); ++i)
    store({slice(factors, 1, begins[i], begins[i] + parts[i].size(0))}, transpose(parts[i]));
  return factors;
}

/// For each of `count` rows, the chain of the terms that `label_rows` gives it. A `common` term ends every chain.
struct Chains {
  Chains(const Tensor& label_rows, int64_t count, bool common) {
    const int64_t samples = label_rows.numel();
    const int last = common ? static_cast<int>(samples) : -1;
    first = full({count}, last, {DType::int32, label_rows.device()});
    next = full({samples + 1}, -1, first.options());
    kernel::for_each_row(
        label_rows.device(), {samples, samples},
        kernel::ChainTerms{label_rows.data<int64_t>(), samples, last, first.data<int>(), next.data<int>()});
  }

  Tensor first;
  Tensor next;
};

}  // namespace

template <class S>
bool ProductGradient::update_on_hopper(const std::vector<const ClassGradient*>& parts, kernel::UpdateRows<S> update) {
  std::vector<const Scores*> scores;
  std::vector<Tensor> others;
  std::vector<const ProductGradient*> biases;
  std::vector<Tensor> label_rows;
  std::vector<Tensor> terms;
  Tensor common;
  for (const ClassGradient* part : parts) {
    const auto* product = dynamic_cast<const ProductGradient*>(part);
    if (product == nullptr) return false;
    const Scores& own = *scores.emplace_back(product->scores_.get());
    if (!own.rows().suits_hopper() || update.width != own.rows().width() || own.samples() == 0 ||
        scores.size() > kernel::most_micro_batches || own.row_factors().raw() != scores.front()->row_factors().raw()) {
      return false;
    }
    others.push_back(product->others_);
    if (product->bias_ != nullptr) biases.push_back(product->bias_.get());
    label_rows.push_back(slice(own.label_rows(), 0, 0, own.samples()));
    terms.push_back(product->labels_);
    if (product->common_.defined()) common = common.defined() ? common + product->common_ : product->common_;
  }
  // Past this the update is a small part of the product's time, and cuBLASLt's product is the faster.
  constexpr int64_t most_samples = 6144;
  if (std::transform_reduce(scores.begin(), scores.end(), int64_t{0}, std::plus(), std::mem_fn(&Scores::samples)) >
      most_samples)
    return false;
  if (common.defined()) terms.push_back(common);

  const ClassRows& rows = scores.front()->rows();
  const Tensor& row_factors = scores.front()->row_factors();
  const Tensor factors = transposed_factors(others);
  const Tensor all_terms = joined(terms);
  const Chains chains(joined(label_rows), rows.count(), common.defined());
  Tensor bias_factors;
  Tensor bias_products;
  if (biases.size() == parts.size()) {
    std::ranges::transform(biases, others.begin(), &ProductGradient::others_);
    bias_factors = transposed_factors(others);
    bias_products = empty({rows.count(), std::ssize(parts)}, rows.wide());
    for (int64_t i = 0; i < std::ssize(biases); ++i) biases[i]->product_ = slice(bias_products, 1, i, i + 1);
  }
  const bool kept = std::ranges::all_of(scores, &Scores::are_kept);
  for (const Chunk chunk : kept ? std::vector<Chunk>{{0, rows.count()}} : rows.chunks()) {
    std::vector<Tensor> exponentials;
    std::vector<kernel::StoredExponentials> batches;
    batches.reserve(scores.size());
    for (const Scores* own : scores)
      batches.push_back(
          {exponentials.emplace_back(own->exponentials(chunk)).data<bfloat16>(), static_cast<int>(own->columns())});
    const kernel::GradientFactors pass{.count = static_cast<int>(chunk.size()),
                                       .width = static_cast<int>(update.width),
                                       .factors = factors.data<bfloat16>(),
                                       .factor_columns = static_cast<int>(factors.size(1)),
                                       .row_factors = chunk.of(row_factors).data<float>(),
                                       .first_term = chains.first.data<int>() + chunk.begin,
                                       .next_term = chains.next.data<int>(),
                                       .terms = all_terms.data<float>(),
                                       .side_factors = bias_factors.data<bfloat16>(),
                                       .side_products = chunk.of(bias_products).data<float>(),
                                       .micro_batches = static_cast<int>(batches.size())};
    update.weight_row = rows.map(chunk);
    if constexpr (kernel::with_cuda) kernel::launch_on_hopper(factors.device(), pass, batches, update);
  }
  return true;
}

template bool ProductGradient::update_on_hopper(const std::vector<const ClassGradient*>&, kernel::UpdateRows<float>);
template bool ProductGradient::update_on_hopper(const std::vector<const ClassGradient*>&, kernel::UpdateRows<bfloat16>);

}  // namespace tessera
