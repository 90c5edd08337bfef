// No figure of retrieval needs a ranking of the gallery. Each follows from how many wrong images score at least as high
// as each match, so a query's scores are counted and never sorted.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tessera {

/// Sorts the finite `levels`, highest first, and gives for each how many of the `scores` reach it. A score costs about
/// the same however many levels there are.
std::vector<int64_t> count_reaching(std::span<const float> scores, std::span<float> levels);

/// That of the first, if several are. There must be a score, and no NaN.
int64_t position_of_highest(std::span<const float> scores);

/// How well one query's images are ranked.
struct QueryFigures {
  int64_t wrong_before_match = 0;
  double average_precision = 0;
  double precision_at_r = 0;  ///< Its share of mAP@R.
};

/// From the scores of the `wrong` images and of the best `matches`, out of `all_matches`.
QueryFigures judge_query(std::span<const float> wrong, std::vector<float> matches, int64_t all_matches);

/// The same from the matches' scores, highest first, and how many wrong images reach each.
QueryFigures judge_counts(std::span<const float> matches, std::span<const int64_t> wrong_before, int64_t all_matches);

}  // namespace tessera
