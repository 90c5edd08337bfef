#include <algorithm>
#include <cmath>

#include <tessera/distributed/collectively.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/evaluation/best.h>

namespace tessera {
namespace {

/// All of these may change when a run resumes.
std::string basis_of(const EvalConfig& eval, std::span<const EvaluationSet> sets) {
  Fingerprint fingerprint;
  fingerprint.add(eval.best).add(eval.lowest_is_best).add(eval.flip);
  for (const EvaluationSet& set : sets) {
    if (!eval.best.starts_with(set.metric_name(""))) continue;
    fingerprint.add(set.samples->fingerprint()).add(set.gallery ? set.gallery->fingerprint() : 0);
    if (!set.samples->origin(0).camera.empty()) fingerprint.add("across cameras");
  }
  return text("{:016x}", fingerprint.value());
}

}  // namespace

void require_best_among(const EvalConfig& eval, const std::vector<std::string>& figures) {
  if (eval.best.empty() || std::ranges::count(figures, eval.best) > 0) return;
  eval.best_place.require(!figures.empty(), "is '{}', but there is no data.eval to measure it on", eval.best);
  eval.best_place.fail("is '{}', but the run measures {}", eval.best, config::join(figures));
}

std::optional<BestRecord> best_candidate(const MetricsRecord& evaluation, const EvalConfig& eval,
                                         std::span<const EvaluationSet> sets, const Group& group) {
  if (eval.best.empty()) return std::nullopt;
  // Rank 0's figures are the run's. A task may give the other ranks different ones, or none.
  double value = 0;
  on_first_rank(group, [&] {
    std::vector<std::string> figures;
    for (const auto& figure : evaluation.values) figures.push_back(figure.first);
    require_best_among(eval, figures);
    value = evaluation.values.at(eval.best);
  });
  value = group.broadcast(from_values<double>({value})).item();
  if (!std::isfinite(value)) return std::nullopt;
  return BestRecord{evaluation.step, eval.best, value, basis_of(eval, sets)};
}

}  // namespace tessera
