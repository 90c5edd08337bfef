#include <algorithm>
#include <cmath>
#include <numeric>

#include <tessera/core/threads.h>
#include <tessera/ops/ops.h>
#include <tessera/ops/search/kernels.h>
#include <tessera/ops/search/reaching.h>
#include <tessera/train/metrics/outcomes.h>

namespace tessera {
namespace {

QueryOutcome judge_on_cpu(std::span<float> scores, int64_t query, const Matches& matches, bool every_match) {
  std::vector<float> right;
  for (const int64_t image : matches.related(query)) {
    if (matches.role(query, image) == Matches::Role::match) right.push_back(scores[image]);
    scores[image] = -INFINITY;
  }
  if (!every_match) right = {std::ranges::max(right)};
  QueryOutcome outcome{judge_query(scores, std::move(right), matches.count_matches(query))};
  if (outcome.figures.wrong_before_match > 0) {
    outcome.nearest_wrong = position_of_highest(scores);
    outcome.wrong_score = scores[outcome.nearest_wrong];
  }
  return outcome;
}

/// The images that are not wrong for each query, [queries, most], and 0 where one is a match, or else -infinity.
std::pair<Tensor, Tensor> related_images(const std::vector<int64_t>& queries, const Matches& matches) {
  const int64_t rows = std::ssize(queries);
  std::vector<std::vector<int64_t>> related(rows);
  std::ranges::transform(queries, related.begin(), [&](int64_t query) { return matches.related(query); });
  const int64_t depth = std::ssize(*std::ranges::max_element(related, {}, &std::vector<int64_t>::size));
  const Tensor images = empty({rows, depth}, {DType::int64});
  const Tensor offsets = empty({rows, depth});
  parallel_for(rows, /*grain=*/1 + 4096 / depth, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int64_t* own_images = images.data<int64_t>() + row * depth;
      float* own_offsets = offsets.data<float>() + row * depth;
      for (int64_t i = 0; i < depth; ++i) {
        const bool listed = i < std::ssize(related[row]);
        own_images[i] = related[row][listed ? i : 0];
        own_offsets[i] = listed && matches.role(queries[row], own_images[i]) == Matches::Role::match ? 0 : -INFINITY;
      }
    }
  });
  return {images, offsets};
}

/// Only the matches' scores and their counts come to the host.
std::vector<QueryOutcome> judge_on_gpu(const Tensor& scores, const std::vector<int64_t>& queries,
                                       const Matches& matches) {
  const Device device = scores.device();
  const auto [related, offsets] = related_images(queries, matches);
  const Tensor hidden = related.to(device);
  const int64_t rows = hidden.size(0);
  const int64_t depth = hidden.size(1);
  const Tensor levels = topk(gather(scores, 1, hidden) + offsets.to(device), depth).values.contiguous();
  const Tensor counts = zeros({rows, depth}, {DType::int32, device});
  const Tensor best = full({rows}, -0x1p63, {DType::int64, device});
  if constexpr (TESSERA_WITH_CUDA) {
    kernel::count_among_levels(
        device, {scores.data<float>(), rows, scores.size(1), hidden.data<int64_t>(), levels.data<float>(),
                 static_cast<int>(depth), counts.data<int32_t>(), best.data<int64_t>()});
  }

  const std::vector<float> all_levels = levels.to_vector<float>();
  const std::vector<int64_t> all_best = best.to_vector<int64_t>();
  std::vector<int64_t> all_counts = counts.to_vector<int64_t>();
  std::vector<QueryOutcome> outcomes(rows);
  parallel_for(rows, /*grain=*/1 + 4096 / depth, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t count = matches.count_matches(queries[row]);
      const std::span wrong_before = std::span(all_counts).subspan(row * depth, count);
      std::partial_sum(wrong_before.begin(), wrong_before.end(), wrong_before.begin());
      outcomes[row] = {judge_counts(std::span(all_levels).subspan(row * depth, count), wrong_before, count),
                       UINT32_MAX - (all_best[row] & UINT32_MAX),
                       std::bit_cast<float>(kernel::mirror_negative(static_cast<int32_t>(all_best[row] >> 32)))};
    }
  });
  return outcomes;
}

/// Each related image of a query takes about 40 bytes there, so large classes go a few queries at a time.
std::vector<QueryOutcome> judge_in_parts(const Tensor& scores, const std::vector<int64_t>& queries,
                                         const Matches& matches) {
  constexpr int64_t most_related = 1 << 22;
  int64_t depth = 1;
  for (const int64_t query : queries)
    depth = std::max(depth, matches.count_matches(query) + matches.count_ignored(query));
  const int64_t part = std::max<int64_t>(most_related / depth, 1);
  std::vector<QueryOutcome> outcomes;
  for (int64_t begin = 0; begin < std::ssize(queries); begin += part) {
    const int64_t end = std::min(begin + part, std::ssize(queries));
    const auto some =
        judge_on_gpu(slice(scores, 0, begin, end), {queries.begin() + begin, queries.begin() + end}, matches);
    outcomes.insert(outcomes.end(), some.begin(), some.end());
  }
  return outcomes;
}

}  // namespace

std::vector<QueryOutcome> judge_scores(const Tensor& scores, const std::vector<int64_t>& queries,
                                       const Matches& matches, bool every_match) {
  if (scores.device().is_cuda()) return judge_in_parts(scores, queries, matches);
  std::vector<QueryOutcome> outcomes(queries.size());
  const int64_t width = scores.size(1);
  parallel_for(std::ssize(queries), /*grain=*/1, [&](int64_t row, int64_t) {
    outcomes[row] =
        judge_on_cpu(std::span(scores.data<float>() + row * width, width), queries[row], matches, every_match);
  });
  return outcomes;
}

}  // namespace tessera
