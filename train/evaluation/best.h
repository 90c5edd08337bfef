// The figure that `eval.best` names.
#pragma once

#include <tessera/train/checkpoint/store.h>
#include <tessera/train/evaluation/options.h>
#include <tessera/train/logging/metrics.h>

namespace tessera {

/// Throws `InputError` if `eval.best` is set, but to none of the `figures` that the run measures.
void require_best_among(const EvalConfig& eval, const std::vector<std::string>& figures);

/// What an `evaluation` of `sets` reached by `eval.best`; none if that is not set, or not finite. Every rank calls it,
/// and throws `InputError` if the figure was not measured.
std::optional<BestRecord> best_candidate(const MetricsRecord& evaluation, const EvalConfig& eval,
                                         std::span<const EvaluationSet> sets, const Group& group);

}  // namespace tessera
