// How queries fare, from all their scores.
#pragma once

#include <tessera/train/metrics/matches.h>
#include <tessera/train/metrics/ranking.h>

namespace tessera {

struct QueryOutcome {
  QueryFigures figures;
  int64_t nearest_wrong = 0;  ///< With its score, if it comes before every match.
  float wrong_score = 0;
};

/// From the finite float32 `scores` [queries, gallery], which it spoils, on their device. Each query has a match.
/// Without `every_match`, only `wrong_before_match` is right among the figures.
std::vector<QueryOutcome> judge_scores(const Tensor& scores, const std::vector<int64_t>& queries,
                                       const Matches& matches, bool every_match);

}  // namespace tessera
