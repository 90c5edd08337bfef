// The names and signatures of earlier releases. `tessera.h` and every header at an old path include this one, and the
// library itself uses none of it.
#pragma once

#include <tessera/distributed/collectively.h>
#include <tessera/train/cli/check/dry_run.h>
#include <tessera/train/evaluation/best.h>
#include <tessera/train/evaluation/evaluator.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/logging/progress.h>
#include <tessera/train/loop/journal.h>
#include <tessera/train/loop/throughput.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {

using Facts = RunSummary;
using Pace = ThroughputMeter;
using Tally = ProgressLog;
using Trial = DryRun;

class Protocol : public Evaluator {
 public:
  Protocol(EvaluationSet set, const TaskContext& context)
      : Evaluator(std::move(set), context.evaluation, context.training, context.config.evaluation_options(),
                  context.group) {}
};

inline void together(const Group& group, const std::function<void()>& work) { run_collectively(group, work); }

template <class Work>
  requires(!std::is_void_v<std::invoke_result_t<const Work&>>)
auto together(const Group& group, const Work& work) {
  return run_collectively(group, work);
}

inline std::string look_of(std::string_view utf8) { return fold_case_nfkc(utf8); }
inline std::string with_joined_accents(std::string_view utf8) { return to_nfc(utf8); }
inline std::string with_split_accents(std::string_view utf8) { return to_nfd(utf8); }

inline Trial try_out(RunConfig config, const DatasetPointer& training, std::vector<EvaluationSet> evaluation,
                     DType dtype) {
  return dry_run(std::move(config), training, std::move(evaluation), dtype);
}

inline Facts facts_of(const TaskContext& context, const nn::Module& module, int64_t total_steps) {
  return summarize_run(context, module, total_steps);
}

inline void require_best_among(const RunConfig& config, const std::vector<std::string>& figures) {
  require_best_among(config.eval, figures);
}

inline LoaderOptions evaluation_loading(const Dataset& samples, const RunConfig& config, Device device,
                                        const Group& group) {
  return evaluation_loading(samples, config.evaluation_options(), device, group);
}

}  // namespace tessera
