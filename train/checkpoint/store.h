#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <tessera/train/checkpoint/checkpoint.h>

namespace tessera {

/// Which of a run's checkpoints is meant.
struct CheckpointChoice {
  enum class Kind { best_or_last, best, last, step };

  Kind kind = Kind::best_or_last;
  int64_t step = 0;
};

/// From "best", "last" or a step. No text leaves the choice open. Throws `InputError` for anything else.
CheckpointChoice parse_checkpoint_choice(std::string_view choice);

/// Which checkpoint has evaluated best so far.
struct BestRecord {
  int64_t step = 0;
  std::string metric;
  double value = 0;
  std::string basis;  ///< A fingerprint of how it was measured. Values of another basis cannot be compared with it.
  std::vector<int64_t> unbeaten_at;  ///< The later steps that were evaluated, if `eval.patience` counts them.
};

std::string to_yaml(const BestRecord& record);
/// Throws `InputError`, which names `source`.
BestRecord parse_best_record(const std::string& yaml, const std::string& source);

/// A run's `checkpoints` folder. Each `step-N` in it appears whole or not at all. Only the holder of the run's lock may
/// change it. Every rank of the group makes the calls that open, save, delete or rename.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::filesystem::path folder, Group group = {},
                           Checkpoint::Check check = Checkpoint::Check::everything)
      : folder_(std::move(folder)), group_(std::move(group)), check_(check) {}

  const Group& group() const { return group_; }
  /// The saved steps that this rank sees, in rising order.
  std::vector<int64_t> steps() const;
  std::filesystem::path folder_of(int64_t step) const;

  /// Throws `InputError` if there is none at `step`, or it is damaged.
  Checkpoint open(int64_t step) const;
  /// The newest sound checkpoint, with a warning for each damaged one after it. None if nothing was saved, and an
  /// `InputError` if all are damaged.
  std::optional<Checkpoint> open_last() const;

  /// What `mark_best` last noted, as rank 0 sees it; none if that checkpoint is gone.
  std::optional<BestRecord> best() const;
  /// Notes a saved step as the best.
  void mark_best(const BestRecord& record) const;
  /// Whether `candidate` should take the best's place: it is better, or the two were measured in different ways.
  bool is_new_best(const BestRecord& candidate, bool lowest_is_best) const;

  /// Writes the checkpoint of `manifest.step` aside, and renames it into place. If that fails, nothing has changed.
  /// Each rank writes its own shard, and rank 0 all else.
  void save(const Manifest& manifest, const TrainingState& state, const Dataset& training) const;
  /// Deletes all but the newest `count` and the best. Files that are no part of a checkpoint stay where they are.
  void keep_last(int64_t count) const;
  /// Readies the folder for a run that starts at `step`, or throws if it cannot be written. What a killed run left
  /// goes, and later checkpoints become `step-N.damaged`, so that their steps can be saved again.
  /// Of the others it keeps the newest `keep`, before it writes anything: so a lower `keep` makes room on a full disk.
  void continue_from(int64_t step, std::optional<int64_t> keep = std::nullopt) const;

 private:
  std::vector<int64_t> agreed_steps() const;
  void discard_partial_saves() const;
  std::filesystem::path best_file() const { return folder_ / "best.yaml"; }

  std::filesystem::path folder_;
  Group group_;
  Checkpoint::Check check_;
};

}  // namespace tessera
