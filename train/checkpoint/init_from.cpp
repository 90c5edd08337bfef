#include <algorithm>
#include <unordered_map>

#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/distributed/shards.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/train/checkpoint/init_from.h>
#include <tessera/train/checkpoint/saved_shards.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/logging/run_folder.h>

namespace tessera {
namespace {

Checkpoint open_source(const config::Path& source, const Group& group) {
  if (is_checkpoint(source.path)) return Checkpoint(source.path, group);
  std::optional<Checkpoint> last = CheckpointStore(RunPaths{source.path}.checkpoints(), group).open_last();
  source.place.require(last.has_value(), "'{}' is neither a checkpoint nor a run that has one", source.path);
  return *std::move(last);
}

/// For each of the classes `own` of `now`, the label of its name in `before`, or `no_label`.
std::vector<int64_t> old_labels(const Dataset& before, const Dataset& now, ClassRange own) {
  std::vector<int64_t> labels(own.count, Dataset::no_label);
  std::unordered_map<std::string, int64_t> sought;  // only those that moved, since there may be millions
  for (int64_t row = 0; row < own.count; ++row) {
    const int64_t label = own.first + row;
    std::string name = now.class_name(label);
    if (label < before.classes() && before.class_name(label) == name) {
      labels[row] = label;
    } else {
      sought.emplace(std::move(name), row);
    }
  }
  for (int64_t label = 0; label < before.classes() && !sought.empty(); ++label) {
    if (const auto found = sought.extract(before.class_name(label))) labels[found.mapped()] = label;
  }
  return labels;
}

/// Reads each stretch of consecutive `labels` at once.
void read_kept_rows(const SavedShards& saved, const std::string& name, const std::vector<int64_t>& labels,
                    const Tensor& rows) {
  for (int64_t first = 0, end = 1; first < std::ssize(labels); first = end++) {
    if (labels[first] == Dataset::no_label) continue;
    while (end < std::ssize(labels) && labels[end] == labels[end - 1] + 1) ++end;
    saved.read(name, labels[first], slice(rows, 0, first, end));
  }
}

/// Loads rows by the names of their classes, or as they are where they do not stand for classes. Returns how many of
/// this rank's classes were kept, if any rows do.
std::optional<int64_t> load_shard(const Checkpoint& checkpoint, const TensorMap& shard, const Dataset& training,
                                  const Group& group) {
  if (shard.empty()) return std::nullopt;
  const SavedShards saved(checkpoint.folder(), checkpoint.manifest());
  const bool has_classes = training.classes() >= group.size();
  const ClassRange own = has_classes ? class_range(training.classes(), group.size(), group.rank()) : ClassRange{};
  const std::vector<int64_t> labels = old_labels(*checkpoint.training_outline(), training, own);
  std::optional<int64_t> kept;
  for (const auto& [name, rows] : shard) {
    if (!saved.has(name)) continue;  // a bias may be new
    if (rows.size(0) == own.count && saved.rows(name) == checkpoint.manifest().data.classes) {
      read_kept_rows(saved, name, labels, rows);
      kept = own.count - std::ranges::count(labels, Dataset::no_label);
    } else {
      saved.read_share(name, group, rows);
    }
  }
  return kept;
}

}  // namespace

void init_from(const config::Path& source, const nn::Module& module, const Dataset& training, const Group& group) {
  const Checkpoint checkpoint = run_collectively(group, [&] { return open_source(source, group); });
  const TrainingState state = training_state(module);
  const std::optional<int64_t> own_kept = run_collectively(group, [&] {
    try {
      require<InputError>(training.vocabulary().empty() ||
                              std::ranges::equal(checkpoint.training_outline()->vocabulary(), training.vocabulary()),
                          "its vocabulary is not that of '{}', so its embeddings would stand for other tokens",
                          training.source());
      checkpoint.load_weights(state.model);
      return load_shard(checkpoint, state.shard, training, group);
    } catch (const InputError& misfit) {
      source.place.fail("{}", misfit.what());
    }
  });
  const std::vector<int64_t> sums = sum_over_ranks(group, {own_kept.has_value(), own_kept.value_or(0)});
  if (sums[0] == 0) return log_info("Starting from {}", checkpoint.folder());
  const int64_t kept = sums[1];
  log_info("Starting from {}: {} classes kept, {} new, {} dropped", checkpoint.folder(), kept,
           training.classes() - kept, checkpoint.manifest().data.classes - kept);
}

}  // namespace tessera
