#include <algorithm>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/search/kernels.h>
#include <tessera/ops/search/shortlist.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

Shortlist::Shortlist(int64_t rows, int64_t total, int64_t k, TensorOptions scores)
    : total_(total), k_(k), options_(scores) {
  constexpr int64_t most = 1'000'000'000;  // a list is counted in the type of its keys
  require(0 <= k && k <= std::min(total, most), "Shortlist: cannot take the best {} of {}", k, total);
  const bool long_keys = size_of(scores.dtype) == 8;
  const TensorOptions of_keys{long_keys ? DType::int64 : DType::int32, scores.device};
  const int64_t capacity = 2 * k + std::min<int64_t>(kernel::ballot_width, total - k);
  positions_ = empty({rows, capacity}, {DType::int64, scores.device});
  keys_ = empty({rows, capacity}, of_keys);
  counts_ = zeros({rows}, positions_.options());
  floors_ = full({rows}, long_keys ? -0x1p63 : -0x1p31, of_keys);
}

template <class Key>
auto Shortlist::lists_from(int64_t row) const {
  const int64_t capacity = keys_.size(1);
  return kernel::Lists<Key>{keys_.data<Key>() + row * capacity,
                            positions_.data<int64_t>() + row * capacity,
                            counts_.data<int64_t>() + row,
                            floors_.data<Key>() + row,
                            capacity,
                            k_};
}

void Shortlist::offer_rows(int64_t first_row, const Tensor& scores, const Tensor& columns) const {
  const int64_t width = scores.size(1);
  require(offered_ + width <= total_, "Shortlist: got {} scores in a row of {}", offered_ + width, total_);
  if (k_ == 0) return;
  if (options_.device.is_cuda() && width > 2 * k_ + kernel::ballot_width) {
    const TopK best = screen_scores(scores, k_);
    return offer_rows(first_row, best.values, best.indices);
  }
  constexpr int64_t span = 256;
  dispatch(options_.dtype, [&]<class T>() {
    kernel::for_each_row(options_.device, {scores.size(0), width},
                         kernel::OfferScores<T>{lists_from<kernel::SortKey<T>>(first_row), scores.data<T>(), width,
                                                offered_, span, columns.data<int64_t>()});
  });
}

void Shortlist::offer(const Tensor& scores) {
  require_rank("Shortlist", "the scores", scores, 2);
  require_exactly("Shortlist", "the scores", scores, {keys_.size(0), scores.size(1)}, options_);
  offer_rows(0, scores.detach().contiguous());
  offered_ += scores.size(1);
}

void Shortlist::offer_products(const Tensor& queries, const Candidates& candidates, int64_t workspace) {
  const int64_t rows = keys_.size(0);
  require(queries.rank() == 2 && queries.size(0) == rows, "Shortlist: needs {} queries, but got {}", rows, queries);
  const int64_t width = candidates.rows.size(0);
  const int64_t block = std::max<int64_t>(workspace / std::max<int64_t>(width * size_of(options_.dtype), 1), 1);
  for (int64_t first = 0; first < rows; first += block)
    offer_rows(first, all_scores(slice(queries, 0, first, first + block), candidates));
  offered_ += width;
}

void Shortlist::offer_best(const TopK& best, int64_t width) {
  require_exactly("Shortlist", "the best scores", best.values, {keys_.size(0), k_}, options_);
  offer_rows(0, best.values, best.indices);
  offered_ += width;
}

TopK Shortlist::take() && {
  require(offered_ == total_, "Shortlist: got only {} scores in a row of {}", offered_, total_);
  const int64_t rows = keys_.size(0);
  TopK best{.indices = empty({rows, k_}, positions_.options())};
  if (is_floating(options_.dtype)) best.values = empty({rows, k_}, {wide(options_.dtype), options_.device});
  const auto sort = [&]<class Value>(Value* values) {
    kernel::for_each_row(
        options_.device, {k_ > 0 ? rows : 0, keys_.size(1)},
        kernel::SortLists<Value>{lists_from<kernel::SortKey<Value>>(0), best.indices.data<int64_t>(), values});
  };
  keys_.dtype() == DType::int64 ? sort(best.values.data<double>()) : sort(best.values.data<float>());
  return best;
}

}  // namespace tessera
