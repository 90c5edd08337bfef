#include <sstream>

#include <tessera/distributed/job.h>
#include <tessera/train/compute.h>
#include <tessera/train/config/recipe.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/ranks/binding.h>
#include <tessera/train/ranks/join.h>
#include <tessera/train/ranks/together.h>
#include <tessera/train/utilities/quiet.h>

namespace tessera {
namespace {

std::string to_lines(const config::Recipe& facts) {
  std::string lines;
  for (const auto& [key, value] : facts) lines += text("{}\n{}\n", key, value);
  return lines;
}

config::Recipe from_lines(const std::string& lines) {
  config::Recipe facts;
  std::istringstream stream(lines);
  for (std::string key; std::getline(stream, key);) std::getline(stream, facts[key]);
  return facts;
}

void require_agreement(const Group& group, std::string_view subject, const config::Recipe& own) {
  const std::vector<std::string> all = group.all_gather_text(to_lines(own));
  together(group, [&] {
    for (int rank = 1; rank < group.size(); ++rank) {
      if (all[rank] == all[0]) continue;
      const auto differences = config::changes(from_lines(all[0]), from_lines(all[rank]));
      require<InputError>(!differences.empty(), "ranks 0 and {} know different keys. Run one build on all.", rank);
      const auto& [key, first, other] = differences.front();
      fail<InputError>("the ranks have different {}: {} is {} on rank 0, but {} on rank {}", subject, key, first, other,
                       rank);
    }
  });
}

/// Most operational keys decide when ranks meet, so they must agree too. Only where a host keeps its data, and how it
/// reads them, is its own affair.
config::Recipe common_keys(const config::Node& resolved) {
  config::Recipe keys = config::all_keys(resolved);
  std::erase_if(keys, [](const auto& entry) { return entry.first.starts_with("data."); });
  keys.merge(config::recipe_of(resolved));
  return keys;
}

std::string summary(const Dataset& set) {
  return text("{} samples in {} classes with the fingerprint {:016x}", set.size(), set.classes(), set.fingerprint());
}

Device take_gpu(const DistributedConfig& config, const Group& group) {
  const GpuChoice choice = choose_gpu(group);
  if (choice.crowding.empty()) return choice.device;
  together(group, [&] {
    require<InputError>(config.share_gpus,
                        "{}. Start one rank per GPU, or set distributed.share_gpus=true, which is slow but right.",
                        choice.crowding);
  });
  let_ranks_share_gpus(group);
  return choice.device;
}

}  // namespace

TensorOptions join_ranks(const RunConfig& config, const Group& group) {
  if (group.rank() != 0) {
    suppress_print();
    suppress_logging();
    suppress_metrics();
  }
  require_agreement(group, "configs", common_keys(config.resolved));
  group.set_timeout(config.distributed.timeout.seconds);
  warn_of_tight_binding(group);

  TensorOptions compute = together(group, [&] { return choose_compute(config); });
  require_agreement(group, "hardware", {{"the usable device", compute.device.is_cuda() ? "a GPU" : "the CPU"}});
  if (compute.device.is_cuda()) compute.device = take_gpu(config.distributed, group);
  return compute;
}

DatasetPointer open_training_set(const RunConfig& config, const Group& group) {
  DatasetPointer set = together(group, [&] { return config.open_training_set(); });
  if (group.size() > 1) require_agreement(group, "data", {{"data.train", summary(*set)}});
  return set;
}

std::vector<EvaluationSet> open_evaluation_sets(const RunConfig& config, const Dataset& training, const Group& group) {
  std::vector<EvaluationSet> sets = together(group, [&] { return config.open_evaluation_sets(training); });
  if (group.size() == 1) return sets;
  std::string all;
  for (const EvaluationSet& set : sets) {
    all += text("{}{}{}{}", all.empty() ? "" : "; ", set.name.empty() ? "" : set.name + ": ", summary(*set.samples),
                set.metrics.empty() ? "" : " for " + config::join(set.metrics));
    if (set.gallery) all += " with a gallery of " + summary(*set.gallery);
  }
  require_agreement(group, "data", {{"data.eval", sets.empty() ? "absent" : all}});
  return sets;
}

}  // namespace tessera
