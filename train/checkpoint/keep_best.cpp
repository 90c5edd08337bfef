#include <algorithm>
#include <cmath>

#include <tessera/core/log.h>
#include <tessera/train/checkpoint/keep_best.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/ranks/together.h>
#include <tessera/train/run_config.h>

namespace tessera {
namespace {

/// All of these may change when a run resumes.
std::string basis_of(const TaskContext& context) {
  const EvalConfig& eval = context.config.eval;
  Fingerprint fingerprint;
  fingerprint.add(eval.best).add(eval.lowest_is_best).add(eval.flip);
  for (const EvaluationSet& set : context.evaluation) {
    if (!eval.best.starts_with(set.metric_name(""))) continue;
    fingerprint.add(set.samples->fingerprint()).add(set.gallery ? set.gallery->fingerprint() : 0);
  }
  return text("{:016x}", fingerprint.value());
}

}  // namespace

void require_best_among(const RunConfig& config, const std::vector<std::string>& figures) {
  const EvalConfig& eval = config.eval;
  if (eval.best.empty() || std::ranges::count(figures, eval.best) > 0) return;
  eval.best_place.require(!figures.empty(), "is '{}', but there is no data.eval to measure it on", eval.best);
  eval.best_place.fail("is '{}', but the run measures {}", eval.best, config::join(figures));
}

void keep_if_best(const MetricsRecord& evaluation, const TaskContext& context, const CheckpointStore& store,
                  const std::function<void()>& save) {
  const EvalConfig& eval = context.config.eval;
  if (eval.best.empty()) return;
  // Rank 0's figures are the run's. A task may give the other ranks different ones, or none.
  const Group& group = context.group;
  const bool is_judge = group.rank() == 0;
  if (sum_over_ranks(group, {is_judge && evaluation.values.contains(eval.best)}).front() == 0) {
    save();  // so that the slip costs no work
    std::vector<std::string> figures;
    for (const auto& [name, value] : evaluation.values) figures.push_back(name);
    on_first_rank(group, [&] { require_best_among(context.config, figures); });
  }

  const double value = group.broadcast(from_values<double>({is_judge ? evaluation.values.at(eval.best) : 0})).item();
  if (!std::isfinite(value)) return;
  const BestRecord record{evaluation.step, eval.best, value, basis_of(context)};
  if (const std::optional<BestRecord> before = store.best(); before && before->basis != record.basis) {
    log_warning("Step {} is no longer the best: its {} was measured in another way", before->step, before->metric);
  } else if (before && (eval.lowest_is_best ? before->value <= value : before->value >= value)) {
    return;
  }
  save();
  store.mark_best(record);
  store.keep_last(context.config.train.keep_checkpoints);
  log_info("Step {} is the best so far, by {}", record.step, record.metric);
}

}  // namespace tessera
