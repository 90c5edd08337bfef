#include <map>

#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/data/sets/roster.h>
#include <tessera/train/logging/run_folder.h>
#include <tessera/train/recipe/open_sets.h>
#include <tessera/train/utilities/memory_advice.h>

namespace tessera {
namespace {

DatasetContext context_of(const RunConfig& run, const std::string& key, bool training) {
  return {.data = run.data.shared,
          .key = key,
          .seed = static_cast<uint64_t>(run.seed),
          .training = training,
          .run_folder = run.output.path};
}

DatasetPointer open_set(const config::Component<DatasetMaker>& open, const DatasetContext& context) {
  const std::string advice =
      text("{} does not fit{}.", context.key, context.data.preload ? ": set data.preload=false" : "");
  return with_memory_advice(advice, [&] { return open(context); });
}

/// Other types name their samples, so a lost one keeps its place by itself.
bool needs_roster(const RunConfig& run) { return run.data.train.type == "folder"; }

/// All of `data.train`, with the samples that it had when the run began.
DatasetPointer open_whole(const RunConfig& run, bool augmented, Device device) {
  DatasetContext context = context_of(run, "data.train", true);
  context.data.augmented = augmented;
  if (augmented && context.data.scaled_decoding == ScaledDecoding::training)
    context.data.scaled_decoding = ScaledDecoding::always;
  if (context.data.gpu_decoding) context.data.decoding_device = device;
  DatasetPointer set = open_set(run.data.train, context);
  const RunPaths paths{run.output.path};
  std::error_code absent;
  const bool has_roster = needs_roster(run) && !run.output.empty() && std::filesystem::exists(paths.roster(), absent);
  if (!has_roster || CheckpointStore(paths.checkpoints()).steps().empty()) return set;
  return with_lost_samples(set, paths.roster(), context.data, run.data.train.place);
}

/// `data.train`, parted into what is trained on and what each evaluation set holds out, by the set's name.
struct TrainingParts {
  DatasetPointer kept;
  std::map<std::string, DatasetPointer> held_out;
};

TrainingParts open_parts(const RunConfig& run, bool augmented, Device device = Device::cpu()) {
  TrainingParts parts{.kept = open_whole(run, augmented, device)};
  // Whole classes go first, so that the samples held out after them are all of classes that are trained.
  for (const SplitBy by : {SplitBy::classes, SplitBy::samples}) {
    for (const EvaluationSetConfig& set : run.data.eval) {
      if (!set.split || set.split->by != by) continue;
      const SplitSets sets = split_dataset(parts.kept, *set.split);
      parts.kept = sets.kept;
      parts.held_out[set.name] = sets.held_out;
    }
  }
  return parts;
}

std::string summary(const Dataset& set) {
  return text("{} samples in {} classes with the fingerprint {:016x}", set.size(), set.classes(), set.fingerprint());
}

/// Checkpoints record them too. Asking now spares the first save a pass over the data.
void tell_of_empty_classes(const Dataset& set) {
  int64_t count = 0;
  for (const auto [first, end] : set.empty_classes()) count += end - first;
  if (count > 0) log_info("{}: {} of the {} classes have no sample", set.source(), count, set.classes());
}

DatasetPointer open_for_training(const RunConfig& run, Device device) {
  const TrainingParts parts = open_parts(run, true, device);
  const int64_t batch_size = run.data.shared.batch_size;
  run.data.train.place.require(
      parts.kept->size() >= batch_size, "'{}' has {} samples{}, fewer than one batch of {}. Lower data.batch_size.",
      parts.kept->source(), parts.kept->size(), parts.held_out.empty() ? "" : " that are not held out", batch_size);
  return parts.kept;
}

}  // namespace

DatasetPointer RunConfig::open_training_set() const { return open_for_training(*this, Device::cpu()); }

std::vector<EvaluationSet> RunConfig::open_evaluation_sets(const Dataset& training) const {
  std::vector<EvaluationSet> sets;
  TrainingParts parts;
  for (const EvaluationSetConfig& set : data.eval) {
    if (set.split && !parts.kept) {
      parts = open_parts(*this, false);
      const bool trained_elsewhere = training.classes() == 0;
      set.split->place.require(trained_elsewhere || parts.kept->fingerprint() == training.fingerprint(),
                               "the run was not trained on the rest of this split, so it may have seen these samples. "
                               "Keep the run's own data.train and split, or name another set.");
    }
    const DatasetPointer samples =
        set.split ? parts.held_out.at(set.name) : open_set(set.open, context_of(*this, set.place.key, false));
    set.place.require(samples->size() > 0, "'{}' has no samples", samples->source());
    const DatasetPointer gallery =
        set.gallery ? open_set(*set.gallery, context_of(*this, set.gallery->place.key, false)) : nullptr;
    const bool own = !set.metrics.empty();
    sets.push_back({.name = set.name,
                    .samples = samples,
                    .place = set.place,
                    .metrics = own ? set.metrics : eval.metrics,
                    .metrics_place = own ? set.metrics_place : eval.metrics_place,
                    .gallery = gallery,
                    .is_split = set.split.has_value()});
  }
  return sets;
}

DatasetPointer open_training_set(const RunConfig& config, const Group& group, Device device) {
  DatasetPointer set = run_collectively(group, [&] {
    DatasetPointer opened = open_for_training(config, device);
    tell_of_empty_classes(*opened);
    return opened;
  });
  if (group.size() > 1) require_agreement(group, "data", {{"data.train", summary(*set)}});
  return set;
}

LoaderOptions training_loader_options(const RunConfig& config, const Group& group, Device device) {
  const DataOptions& data = config.data.shared;
  return {.batch_size = data.batch_size,
          .device = device,
          .seed = static_cast<uint64_t>(config.seed),
          .rank = group.rank(),
          .ranks = group.size(),
          .parts = config.train.accumulate,
          .workers = data.workers};
}

std::vector<EvaluationSet> open_evaluation_sets(const RunConfig& config, const Dataset& training, const Group& group) {
  std::vector<EvaluationSet> sets = run_collectively(group, [&] { return config.open_evaluation_sets(training); });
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

DatasetPointer open_plain_training_set(const RunConfig& config) { return open_parts(config, false).kept; }

void keep_roster(const RunConfig& config, const Dataset& training, bool resumes) {
  const std::filesystem::path path = RunPaths{config.output.path}.roster();
  if (!needs_roster(config) || (resumes && std::filesystem::exists(path))) return;
  const bool is_split = std::ranges::any_of(config.data.eval, [](const auto& set) { return set.split.has_value(); });
  DatasetContext context = context_of(config, "data.train", true);
  context.data.preload = false;
  write_roster(is_split ? *config.data.train(context) : training, path);
}

}  // namespace tessera
