// Neither metric needs a ranking of the gallery. Both follow from how many images score at least as high as each
// match, so a query's scores are counted and never sorted.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <unordered_map>

#include <tessera/core/threads.h>
#include <tessera/distributed/collectively.h>
#include <tessera/ops/ops.h>
#include <tessera/train/metrics/retrieval.h>

namespace tessera {
namespace {

/// For each of the falling `levels`, how many of the `scores` reach it.
std::vector<int64_t> count_reaching(std::span<const float> scores, const std::vector<float>& levels) {
  constexpr size_t few_levels = 32;  // up to here a vectorised pass for each beats a search for each score
  std::vector<int64_t> counts(levels.size());
  if (levels.size() <= few_levels) {
    std::ranges::transform(levels, counts.begin(), [&](float level) {
      uint32_t count = 0;
#pragma omp simd reduction(+ : count)
      for (size_t i = 0; i < scores.size(); ++i) count += scores[i] >= level;  // NOLINT(modernize-loop-convert)
      return count;
    });
    return counts;
  }
  for (const float score : scores) {
    if (score >= levels.back()) ++counts[std::ranges::lower_bound(levels, score, std::greater()) - levels.begin()];
  }
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return counts;
}

struct Outcome {
  int64_t wrong_before_match = 0;
  double average_precision = 0;
};

Outcome judge_query(std::span<const float> scores, std::vector<float> matches, bool wants_precision) {
  std::ranges::sort(matches, std::greater());
  const std::vector<int64_t> all = count_reaching(scores, wants_precision ? matches : std::vector{matches.front()});
  Outcome outcome;
  for (size_t i = 0; i < all.size(); ++i) {
    const int64_t right = std::ranges::upper_bound(matches, matches[i], std::greater()) - matches.begin();
    if (i == 0) outcome.wrong_before_match = all[0] - right;
    outcome.average_precision += static_cast<double>(right) / static_cast<double>(all[i]);
  }
  outcome.average_precision /= static_cast<double>(matches.size());
  return outcome;
}

Tensor unit_rows(const LabelledEmbeddings& set) {
  require(set.embeddings.rank() == 2 && set.labels.shape() == Shape{set.embeddings.size(0)},
          "measure_retrieval: needs embeddings [N, D] and labels [N], but got {} and {}", set.embeddings, set.labels);
  return normalize(set.embeddings.detach().to(DType::float32));
}

bool is_all_finite(const Tensor& unit_rows) { return std::isfinite(sum(unit_rows).item()); }

class Search {
 public:
  /// Without a `gallery` the queries are their own.
  Search(const LabelledEmbeddings& queries, const LabelledEmbeddings* gallery, const RetrievalOptions& options)
      : options_(options),
        own_gallery_(gallery == nullptr),
        queries_(unit_rows(queries)),
        gallery_(own_gallery_ ? queries_ : unit_rows(*gallery)),
        labels_(queries.labels.to_vector<int64_t>()) {
    for (int64_t image = 0; const int64_t label : own_gallery_ ? labels_ : gallery->labels.to_vector<int64_t>()) {
      if (label >= 0) classes_[label].push_back(image);
      ++image;
    }
    for (int64_t query = 0; query < std::ssize(labels_); ++query) {
      const auto found = classes_.find(labels_[query]);
      if (found != classes_.end() && found->second.size() > (own_gallery_ ? 1 : 0)) counted_.push_back(query);
    }
  }

  Retrieval run() const {
    const Group& group = options_.group;
    const int64_t count = std::ssize(counted_);
    Retrieval result{.queries = count, .left_out = std::ssize(labels_) - count};
    if (!is_all_finite(queries_) ||
        !is_all_finite(gallery_)) {  // a NaN loses no comparison, and would pass for a match
      for (const int64_t k : options_.ks) result.recall[k] = NAN;
      if (options_.map) result.map = NAN;
      return result;
    }
    const int64_t begin = count * group.rank() / group.size();
    std::vector<int64_t> hits(options_.ks.size());
    std::vector<double> precisions(count);  // added up in order, so that the rank count changes no bit
    int64_t query = begin;
    for (const Outcome& outcome : judge(begin, count * (group.rank() + 1) / group.size())) {
      precisions[query++] = outcome.average_precision;
      for (size_t i = 0; i < hits.size(); ++i) hits[i] += outcome.wrong_before_match < options_.ks[i];
    }
    hits = sum_over_ranks(group, hits);
    precisions = group.all_reduce(from_values(precisions)).to_vector<double>();

    const auto queries = static_cast<double>(count);
    for (size_t i = 0; i < hits.size(); ++i) result.recall[options_.ks[i]] = static_cast<double>(hits[i]) / queries;
    if (options_.map) result.map = std::accumulate(precisions.begin(), precisions.end(), 0.0) / queries;
    return result;
  }

 private:
  /// Of the counted queries from `begin` up to `end`.
  std::vector<Outcome> judge(int64_t begin, int64_t end) const {
    if (begin == end) return {};
    const Device device = gallery_.device();
    const int64_t width = gallery_.size(0);
    const int64_t block = std::clamp<int64_t>(options_.workspace / (width * size_of(DType::float32)), 1, end - begin);
    const Tensor on_host = empty_pinned({block, width}, DType::float32, device);
    const Tensor on_device = device.is_cuda() ? empty(on_host.shape(), gallery_.options()) : on_host;
    const Tensor numbers = from_values(counted_).to(device);
    std::vector<Outcome> outcomes(end - begin);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t rows = std::min(block, end - first);
      const Tensor scores = slice(on_device, 0, 0, rows);
      multiply_into({scores}, index_select(queries_, 0, slice(numbers, 0, first, first + rows)), transpose(gallery_));
      if (device.is_cuda()) slice(on_host, 0, 0, rows).copy_from(scores);
      parallel_for(rows, /*grain=*/1, [&](int64_t row, int64_t) {
        outcomes[first - begin + row] =
            judge_row(counted_[first + row], std::span(on_host.data<float>() + row * width, width));
      });
      if (options_.progress) options_.progress(first + rows - begin, end - begin);
    }
    return outcomes;
  }

  Outcome judge_row(int64_t query, std::span<float> scores) const {
    if (own_gallery_) scores[query] = -std::numeric_limits<float>::infinity();
    std::vector<float> matches;
    for (const int64_t image : classes_.at(labels_[query])) {
      if (!own_gallery_ || image != query) matches.push_back(scores[image]);
    }
    return judge_query(scores, std::move(matches), options_.map);
  }

  const RetrievalOptions& options_;
  bool own_gallery_;
  Tensor queries_;
  Tensor gallery_;
  std::vector<int64_t> labels_;
  std::unordered_map<int64_t, std::vector<int64_t>> classes_;  // each label's images in the gallery
  std::vector<int64_t> counted_;                               // the queries that have a match
};

}  // namespace

Retrieval measure_retrieval(const LabelledEmbeddings& set, const RetrievalOptions& options) {
  return Search(set, nullptr, options).run();
}

Retrieval measure_retrieval(const LabelledEmbeddings& queries, const LabelledEmbeddings& gallery,
                            const RetrievalOptions& options) {
  return Search(queries, &gallery, options).run();
}

double top_k_accuracy(const Tensor& guesses, const Tensor& labels, int64_t k) {
  require(guesses.rank() == 2 && labels.shape() == Shape{guesses.size(0)} && k > 0,
          "top_k_accuracy: needs guesses [N, K], labels [N] and a positive k, but got {}, {} and {}", guesses, labels,
          k);
  const std::vector<int64_t> guessed = guesses.to_vector<int64_t>();
  const std::vector<int64_t> truth = labels.to_vector<int64_t>();
  const int64_t width = guesses.size(1);
  int64_t hits = 0;
  int64_t counted = 0;
  for (int64_t sample = 0; sample < std::ssize(truth); ++sample) {
    if (truth[sample] < 0) continue;
    const auto best = std::span(guessed).subspan(sample * width, std::min(k, width));
    hits += std::ranges::find(best, truth[sample]) != best.end();
    ++counted;
  }
  require<InputError>(counted > 0, "top-{} accuracy needs a sample with a label, but there is none", k);
  return static_cast<double>(hits) / counted;
}

Tensor count_correct(const Tensor& scores, const Tensor& labels) {
  const Tensor zero_or_nan = sum(scores.detach() * 0).to(DType::float64);
  return sum(argmax(scores.detach()) == labels).to(DType::float64) + zero_or_nan;
}

}  // namespace tessera
