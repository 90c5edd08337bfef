#include <algorithm>

#include <tessera/distributed/collectively.h>
#include <tessera/train/checkpoint/resume_point.h>
#include <tessera/train/config/spelling.h>

namespace tessera {
namespace {

std::string way_out(const ResumeOptions& run) {
  return text(
      "Undo that to resume, or set output to a new folder to start afresh. To start there from these weights, "
      "add train.init_from={}",
      run.output);
}

void require_same_recipe(const Manifest& saved, const ResumeOptions& run) {
  std::vector<std::string> differences;
  for (const auto& [key, before, after] : config::changes_since(saved.recipe, run.config)) {
    if (std::ranges::count(run.free_keys, key) > 0) continue;
    differences.push_back(text("{} was {} and is now {}", key, before, after));
  }
  require<InputError>(differences.empty(), "cannot resume the run in '{}': {}. {}", run.output,
                      config::join(differences), way_out(run));
}

void require_same_data(const DataRecord& saved, const ResumeOptions& run, const Dataset& training) {
  const bool same_counts = saved.samples == training.size() && saved.classes == training.classes();
  if (same_counts && saved.fingerprint == training.fingerprint()) return;
  const std::string difference = same_counts ? "as many samples, but not the same ones"
                                             : text("{} samples in {} classes, not {} in {}", training.size(),
                                                    training.classes(), saved.samples, saved.classes);
  run.data_place.fail("cannot resume the run in '{}' on other data: '{}' has {}. {}", run.output, training.source(),
                      difference, way_out(run));
}

}  // namespace

std::optional<Checkpoint> find_resume_point(const CheckpointStore& store, const ResumeOptions& run,
                                            const Dataset& training) {
  return run_collectively(store.group(), [&] {
    std::optional<Checkpoint> checkpoint = store.open_last();
    if (checkpoint) {
      require_same_recipe(checkpoint->manifest(), run);
      require_same_data(checkpoint->manifest().data, run, training);
    }
    return checkpoint;
  });
}

}  // namespace tessera
