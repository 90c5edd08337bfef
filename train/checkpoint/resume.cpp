#include <tessera/train/checkpoint/resume.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/ranks/together.h>

namespace tessera {
namespace {

std::string way_out(const RunConfig& config) {
  return text(
      "Undo that to resume, or set output to a new folder to start afresh. To start there from these weights, "
      "add train.init_from={}",
      config.output.path);
}

void require_same_recipe(const Manifest& saved, const RunConfig& config) {
  std::vector<std::string> differences;
  for (const auto& [key, before, after] : config::changes(saved.recipe, config::recipe_of(config.resolved))) {
    differences.push_back(text("{} was {} and is now {}", key, before, after));
  }
  require<InputError>(differences.empty(), "cannot resume the run in '{}': {}. {}", config.output.path,
                      config::join(differences), way_out(config));
}

void require_same_data(const DataRecord& saved, const RunConfig& config, const Dataset& training) {
  const bool same_counts = saved.samples == training.size() && saved.classes == training.classes();
  if (same_counts && saved.fingerprint == training.fingerprint()) return;
  const std::string difference = same_counts ? "as many samples, but not the same ones"
                                             : text("{} samples in {} classes, not {} in {}", training.size(),
                                                    training.classes(), saved.samples, saved.classes);
  config.data.train.place.fail("cannot resume the run in '{}' on other data: '{}' has {}. {}", config.output.path,
                               training.source(), difference, way_out(config));
}

}  // namespace

std::optional<Checkpoint> find_resume_point(const CheckpointStore& store, const RunConfig& config,
                                            const Dataset& training) {
  return together(store.group(), [&] {
    std::optional<Checkpoint> checkpoint = store.open_last();
    if (checkpoint) {
      require_same_recipe(checkpoint->manifest(), config);
      require_same_data(checkpoint->manifest().data, config, training);
    }
    return checkpoint;
  });
}

}  // namespace tessera
