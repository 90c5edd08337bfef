#include <algorithm>
#include <array>
#include <numeric>

#include <tessera/train/metrics/ranking.h>

namespace tessera {
namespace {

/// Cuts the range of some falling levels into equal cells, so many that few hold more than one level.
class LevelGrid {
 public:
  explicit LevelGrid(std::span<const float> levels)
      : levels_(levels),
        cells_(static_cast<float>(std::clamp<size_t>(4 * levels.size(), 1024, 1 << 20))),
        density_(cells_ / std::max(levels.front() - levels.back(), 1e-20F)),
        starts_(static_cast<size_t>(cells_) + 2) {
    for (const float level : levels) ++starts_[cell_of(level) + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  }

  /// How many levels lie above a score that reaches the lowest. Rounding cannot spoil it: a higher score never gets a
  /// later cell.
  size_t levels_above(float score) const {
    const int32_t cell = cell_of(score);
    const uint32_t first = starts_[cell];
    const uint32_t end = starts_[cell + 1];
    if (end - first <= 1) return first + (score < levels_[first] ? 1 : 0);
    return std::lower_bound(levels_.begin() + first, levels_.begin() + end, score, std::greater()) - levels_.begin();
  }

 private:
  int32_t cell_of(float score) const {
    return static_cast<int32_t>(std::min(std::max((levels_.front() - score) * density_, 0.F), cells_));
  }

  std::span<const float> levels_;
  float cells_;
  float density_;
  std::vector<uint32_t> starts_;  ///< By cell: how many levels the cells before it hold.
};

}  // namespace

std::vector<int64_t> count_reaching(std::span<const float> scores, std::span<const float> levels) {
  constexpr size_t few_levels = 16;  // up to here a vectorised pass for each beats a look-up for each score
  std::vector<int64_t> counts(levels.size());
  if (levels.size() <= few_levels) {
    std::ranges::transform(levels, counts.begin(), [all = scores.data(), size = scores.size()](float level) {
      uint32_t count = 0;
#pragma omp simd reduction(+ : count)
      for (size_t i = 0; i < size; ++i) count += all[i] >= level;
      return count;
    });
    return counts;
  }
  const LevelGrid grid(levels);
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
  std::ranges::sort(matches, std::greater());
  const std::vector<int64_t> wrong_before = count_reaching(wrong, matches);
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
