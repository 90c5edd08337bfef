#pragma once

#include <filesystem>

#include <tessera/core/safetensors.h>
#include <tessera/distributed/group.h>
#include <tessera/nn/module.h>
#include <tessera/train/checkpoint/manifest.h>

namespace tessera {

/// A run's live tensors, by the file that holds them. Saving reads them and loading fills them, a piece at a time, so
/// nothing is ever held twice.
struct TrainingState {
  TensorMap model;      ///< Weights and buffers, but for the sharded ones.
  TensorMap optimizer;  ///< The optimiser's state of those.
  TensorMap shard;      ///< This rank's rows of the sharded parameters, such as class rows, and their optimiser state.

  /// Of a checkpoint, if each of `ranks` has a shard like this one.
  int64_t bytes(int ranks) const;
};

/// Sorts the state of `module`, and that of its optimiser if there is one.
TrainingState training_state(const nn::Module& module, const TensorMap& optimizer_state = {});

/// Writes this rank's rows into the existing `folder`, and flushes them. The training set has `classes`.
FileRecord write_shard(const std::filesystem::path& folder, const TensorMap& shard, int64_t classes,
                       const Group& group);
/// The records of every rank's shard, given this one's.
std::vector<FileRecord> gather_shard_records(const FileRecord& own, const Group& group);

/// Writes the other files beside the `shards`, and flushes them. The manifest comes last, with the files and the
/// description of `training` filled in.
void complete_checkpoint(const std::filesystem::path& folder, Manifest manifest, const TrainingState& state,
                         const std::vector<FileRecord>& shards, const Dataset& training);

/// Whether `folder` has a manifest.
bool is_checkpoint(const std::filesystem::path& folder);
/// Whether a checkpoint may have a file of this name.
bool is_checkpoint_file(const std::string& name);

/// A saved checkpoint whose files have been checked.
class Checkpoint {
 public:
  /// Inference needs no optimiser, and often no class rows, which can be a thousand times the network's size.
  enum class Check { everything, network_and_class_rows, network };

  /// The ranks of `group` read each file to check once between them, and all throw `DamagedCheckpoint` if one is not as
  /// the manifest says.
  explicit Checkpoint(std::filesystem::path folder, Group group = {}, Check check = Check::everything);
  /// The same for the shards, if `Check::network` left them out.
  void verify_class_rows() const;

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  /// Fills this rank's state, however many ranks wrote the checkpoint.
  void load(const TrainingState& state) const;
  /// Fills only the floating tensors of `model`. The others count the steps of a run, and so belong to it.
  void load_weights(const TensorMap& model) const;

  bool has_class_rows(const std::string& name) const;
  /// Fills `rows` with those of `name` from `first_class` on, out of the shards that hold them.
  void read_class_rows(const std::string& name, int64_t first_class, const Tensor& rows) const;

  /// The layout and classes of the training set, without its samples.
  DatasetPointer training_outline() const;
  /// The classes of which that set had no sample.
  std::vector<LabelRange> empty_classes() const;

 private:
  void agree_on_damage(const std::function<void()>& look) const;
  void verify_share(const std::function<bool(const FileRecord&)>& wanted) const;

  std::filesystem::path folder_;
  Group group_;
  Check check_;
  Manifest manifest_;
};

}  // namespace tessera
