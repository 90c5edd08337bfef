// Recall and mAP@R depend only on the top of a query's ranking, which `search` finds. All of its scores are made only
// for mAP, or where ties or ignored images reach past that top.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <tessera/core/threads.h>
#include <tessera/distributed/collectively.h>
#include <tessera/ops/ops.h>
#include <tessera/train/metrics/outcomes.h>
#include <tessera/train/metrics/retrieval.h>

namespace tessera {
namespace {

using Role = Matches::Role;

Tensor unit_rows(const LabelledEmbeddings& set) {
  require(set.embeddings.rank() == 2 && set.labels.shape() == Shape{set.embeddings.size(0)},
          "measure_retrieval: needs embeddings [N, D] and labels [N], but got {} and {}", set.embeddings, set.labels);
  return normalize(set.embeddings.detach().to(DType::float32));
}

bool is_all_finite(const Tensor& unit_rows) { return std::isfinite(sum(unit_rows).item()); }

class Judge {
 public:
  /// Without a `gallery` the queries are their own.
  Judge(const LabelledEmbeddings& queries, const LabelledEmbeddings* gallery, const RetrievalOptions& options)
      : options_(options),
        queries_(unit_rows(queries)),
        gallery_(gallery == nullptr ? queries_ : unit_rows(*gallery)),
        matches_(queries, gallery),
        counted_(matches_.answerable()),
        deepest_k_(options.ks.empty() ? 1 : std::ranges::max(options.ks)),
        depth_(choose_depth()) {}

  Retrieval run() {
    const Group& group = options_.group;
    const int64_t count = std::ssize(counted_);
    Retrieval result{.queries = count, .left_out = matches_.queries() - count};
    if (count == 0 || !is_all_finite(queries_) || !is_all_finite(gallery_)) {  // a NaN would pass for a match
      for (const int64_t k : options_.ks) result.recall[k] = NAN;
      if (options_.map) result.map = NAN;
      if (options_.map_at_r) result.map_at_r = NAN;
      return result;
    }
    outcomes_.resize(count);
    judge(count * group.rank() / group.size(), count * (group.rank() + 1) / group.size());

    // Each query's values are 0 on all ranks but one. They are added up in order, so the rank count changes no bit.
    const auto of_all = [&](const auto& field) {
      std::vector<double> values(count);
      std::ranges::transform(outcomes_, values.begin(), [&](const QueryOutcome& one) { return field(one); });
      return group.all_reduce(from_values(values)).to_vector<double>();
    };
    const auto mean = [&](double QueryFigures::* figure) {
      const std::vector<double> values = of_all([&](const QueryOutcome& one) { return one.figures.*figure; });
      return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(count);
    };
    if (options_.map) result.map = mean(&QueryFigures::average_precision);
    if (options_.map_at_r) result.map_at_r = mean(&QueryFigures::precision_at_r);
    const std::vector<double> wrong = of_all([](const QueryOutcome& one) { return one.figures.wrong_before_match; });
    for (const int64_t k : options_.ks) {
      const auto hits = std::ranges::count_if(wrong, [k](double before) { return before < static_cast<double>(k); });
      result.recall[k] = static_cast<double>(hits) / static_cast<double>(count);
    }
    const std::vector<double> images = of_all(std::mem_fn(&QueryOutcome::nearest_wrong));
    const std::vector<double> scores = of_all(std::mem_fn(&QueryOutcome::wrong_score));
    for (int64_t i = 0; i < count; ++i) {
      if (wrong[i] > 0) result.misses.push_back({counted_[i], static_cast<int64_t>(images[i]), scores[i]});
    }
    return result;
  }

 private:
  int64_t ranks_that_count(int64_t query) const {
    return std::max(deepest_k_, options_.map_at_r ? matches_.count_matches(query) : 0);
  }

  /// How many images to search for; 0 if all scores are needed, or cost less.
  int64_t choose_depth() const {
    constexpr int64_t deepest = 1024;
    constexpr int64_t room_for_ties = 4;
    constexpr int64_t room_for_ignored = 128;
    if (options_.map) return 0;
    int64_t depth = 0;
    for (const int64_t query : counted_) {
      if (ranks_that_count(query) > deepest) return 0;
      depth = std::max(depth, ranks_that_count(query) + std::min(matches_.count_ignored(query), room_for_ignored));
    }
    return std::min(depth + room_for_ties, gallery_.size(0));
  }

  /// The counted queries from `begin` up to `end`.
  void judge(int64_t begin, int64_t end) {
    constexpr int64_t searched_at_once = 4096;
    constexpr int64_t gemm_tile = 128;
    const int64_t natural = gallery_.device().is_cuda() ? 1 << 30 : 256 << 20;
    const int64_t workspace = options_.workspace > 0 ? options_.workspace : natural;
    int64_t block = std::max<int64_t>(workspace / (gallery_.size(0) * size_of(DType::float32)), 1);
    if (block > gemm_tile) block -= block % gemm_tile;
    std::vector<uint8_t> settled(end - begin);
    for (int64_t first = begin, searched = begin; first < end; first += block) {
      const int64_t last = std::min(first + block, end);
      while (depth_ > 0 && searched < last) {
        const int64_t count = std::min(searched_at_once, end - searched);
        judge_by_search(searched, std::span(settled).subspan(searched - begin, count));
        searched += count;
      }
      std::vector<int64_t> open;
      for (int64_t i = first; i < last; ++i) {
        if (settled[i - begin] == 0) open.push_back(i);
      }
      if (!open.empty()) judge_by_all_scores(open);
      if (options_.progress) options_.progress(last - begin, end - begin);
    }
  }

  Tensor embeddings_of(const std::vector<int64_t>& queries) const {
    return index_select(queries_, 0, from_values(queries).to(queries_.device()));
  }

  void judge_by_search(int64_t first, std::span<uint8_t> settled) {
    const Tensor queries = embeddings_of({counted_.begin() + first, counted_.begin() + first + std::ssize(settled)});
    const TopK top = search(queries, gallery_, depth_, {Similarity::inner_product, options_.workspace});
    const std::vector<float> scores = top.values.to_vector<float>();
    const std::vector<int64_t> images = top.indices.to_vector<int64_t>();
    parallel_for(std::ssize(settled), /*grain=*/64, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        settled[row] = judge_top(first + row, std::span(scores).subspan(row * depth_, depth_),
                                 std::span(images).subspan(row * depth_, depth_));
      }
    });
  }

  /// Whether the top of the ranking was enough. What ties with its last may tie with more, and so is not trusted.
  bool judge_top(int64_t counted, std::span<const float> scores, std::span<const int64_t> images) {
    const int64_t query = counted_[counted];
    const bool is_whole = depth_ == gallery_.size(0);
    QueryOutcome& outcome = outcomes_[counted];
    std::vector<float> wrong;
    std::vector<float> right;
    for (int64_t i = 0; i < depth_ && (is_whole || scores[i] > scores.back()); ++i) {
      const Role role = matches_.role(query, images[i]);
      if (role == Role::wrong && wrong.empty()) outcome = {.nearest_wrong = images[i], .wrong_score = scores[i]};
      if (role != Role::ignored) (role == Role::wrong ? wrong : right).push_back(scores[i]);
    }
    const bool enough = is_whole || std::ssize(wrong) + std::ssize(right) >= ranks_that_count(query) ||
                        (!options_.map_at_r && !right.empty());
    outcome.figures = judge_query(wrong, std::move(right), matches_.count_matches(query));
    return enough;
  }

  void judge_by_all_scores(const std::vector<int64_t>& counted) {
    const int64_t rows = std::ssize(counted);
    if (!room_.defined() || room_.size(0) < rows) room_ = empty({rows, gallery_.size(0)}, gallery_.options());
    std::vector<int64_t> queries(rows);
    std::ranges::transform(counted, queries.begin(), [&](int64_t i) { return counted_[i]; });
    const Tensor scores = slice(room_, 0, 0, rows);
    multiply_into({scores}, embeddings_of(queries), transpose(gallery_));
    const auto outcomes = judge_scores(scores, queries, matches_, options_.map || options_.map_at_r);
    for (int64_t row = 0; row < rows; ++row) outcomes_[counted[row]] = outcomes[row];
  }

  const RetrievalOptions& options_;
  Tensor queries_;
  Tensor gallery_;
  Matches matches_;
  const std::vector<int64_t>& counted_;
  int64_t deepest_k_;
  int64_t depth_;
  std::vector<QueryOutcome> outcomes_;  // of the counted queries
  Tensor room_;                         // for a block's scores
};

}  // namespace

Retrieval measure_retrieval(const LabelledEmbeddings& set, const RetrievalOptions& options) {
  return Judge(set, nullptr, options).run();
}

Retrieval measure_retrieval(const LabelledEmbeddings& queries, const LabelledEmbeddings& gallery,
                            const RetrievalOptions& options) {
  return Judge(queries, &gallery, options).run();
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
