#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include <tessera/train/metrics/ranking.h>

namespace tessera {
namespace {

/// Cuts the range of some levels into equal cells, so many that few hold more than one level. That sorts them, and
/// places a score among them, with hardly a branch. Rounding cannot spoil it: a higher score never gets a later cell.
class LevelGrid {
 public:
  explicit LevelGrid(std::span<const float> levels)
      : highest_(std::ranges::max(levels)),
        cells_(static_cast<float>(std::clamp<size_t>(4 * levels.size(), 1024, 1 << 20))),
        density_(cells_ / std::max(highest_ - std::ranges::min(levels), 1e-20F)),
        starts_(static_cast<size_t>(cells_) + 2),
        sorted_(levels.size() + roomy, -INFINITY) {
    for (const float level : levels) ++starts_[cell_of(level)];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (const float level : levels) sorted_[--starts_[cell_of(level)]] = level;
    for (size_t first = 0; first < levels.size(); ++first) {
      if (sorted_[first] >= sorted_[first + 1]) continue;
      const int32_t cell = cell_of(sorted_[first]);
      std::sort(&sorted_[starts_[cell]], &sorted_[starts_[cell + 1]], std::greater());
    }
  }

  /// Highest first.
  std::span<const float> sorted() const { return {sorted_.data(), sorted_.size() - roomy}; }

  size_t levels_above(float score) const {
    const int32_t cell = cell_of(score);
    const float* first = &sorted_[starts_[cell]];
    const float* end = &sorted_[starts_[cell + 1]];
    if (end - first > roomy) return std::lower_bound(first, end, score, std::greater()) - sorted_.data();
    uint32_t above = starts_[cell];
    for (int i = 0; i < roomy; ++i) above += score < first[i];
    return above;
  }

 private:
  static constexpr int roomy = 4;  // so many levels are compared with, whether or not the cell has them

  int32_t cell_of(float score) const {
    return static_cast<int32_t>(std::min(std::max((highest_ - score) * density_, 0.F), cells_));
  }

  float highest_;
  float cells_;
  float density_;
  std::vector<uint32_t> starts_;  ///< By cell: how many levels the cells before it hold.
  std::vector<float> sorted_;
};

}  // namespace

std::vector<int64_t> count_reaching(std::span<const float> scores, std::span<float> levels) {
  constexpr size_t few_levels = 16;  // up to here a vectorised pass for each beats a look-up for each score
  std::vector<int64_t> counts(levels.size());
  if (levels.size() <= few_levels) {
    std::ranges::sort(levels, std::greater());
    std::ranges::transform(levels, counts.begin(), [all = scores.data(), size = scores.size()](float level) {
      uint32_t count = 0;
#pragma omp simd reduction(+ : count)
      for (size_t i = 0; i < size; ++i) count += all[i] >= level;
      return count;
    });
    return counts;
  }
  const LevelGrid grid(levels);
  std::ranges::copy(grid.sorted(), levels.begin());
  const float lowest = levels.back();
  std::array<float, 512> reaching{};  // set apart without a branch, which could not be predicted
  for (size_t first = 0; first < scores.size(); first += reaching.size()) {
    size_t count = 0;
    for (const float score : scores.subspan(first, std::min(reaching.size(), scores.size() - first))) {
      reaching[count] = score;
      count += score >= lowest;
    }
    for (const float score : std::span(reaching).first(count)) ++counts[grid.levels_above(score)];
  }
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return counts;
}

int64_t position_of_highest(std::span<const float> scores) {
  constexpr size_t piece = 256;  // few pieces hold a new best, and asking whether one does vectorises
  float best = scores.front();
  size_t position = 0;
  for (size_t first = 0; first < scores.size(); first += piece) {
    const float* some = &scores[first];
    const size_t count = std::min(piece, scores.size() - first);
    uint32_t higher = 0;
#pragma omp simd reduction(+ : higher)
    for (size_t i = 0; i < count; ++i) higher += some[i] > best;
    if (higher == 0) continue;
    position = std::max_element(some, some + count) - scores.data();
    best = scores[position];
  }
  return static_cast<int64_t>(position);
}

QueryFigures judge_query(std::span<const float> wrong, std::vector<float> matches, int64_t all_matches) {
  if (matches.empty()) return {.wrong_before_match = std::ssize(wrong)};
  const std::vector<int64_t> wrong_before = count_reaching(wrong, matches);
  return judge_counts(matches, wrong_before, all_matches);
}

QueryFigures judge_counts(std::span<const float> matches, std::span<const int64_t> wrong_before, int64_t all_matches) {
  const auto precision = [](int64_t right, int64_t others) { return static_cast<double>(right) / (right + others); };
  QueryFigures figures{.wrong_before_match = wrong_before.front()};
  for (int64_t i = 0, with_ties = 0; i < std::ssize(matches); ++i) {
    while (with_ties < std::ssize(matches) && matches[with_ties] >= matches[i]) ++with_ties;
    figures.average_precision += precision(with_ties, wrong_before[i]);
    if (i + wrong_before[i] < all_matches) figures.precision_at_r += precision(i + 1, wrong_before[i]);
  }
  figures.average_precision /= static_cast<double>(all_matches);
  figures.precision_at_r /= static_cast<double>(all_matches);
  return figures;
}

}  // namespace tessera
