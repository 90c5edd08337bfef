#pragma once

#include <filesystem>

#include <tessera/core/safetensors.h>
#include <tessera/nn/module.h>
#include <tessera/train/checkpoint/manifest.h>

namespace tessera {

/// A run's live tensors, by the file that holds them. Saving reads them and loading fills them, a piece at a time, so
/// nothing is ever held twice.
struct TrainingState {
  TensorMap model;      ///< Weights and buffers, but for the class rows.
  TensorMap optimizer;  ///< The optimiser's state of those.
  TensorMap shard;      ///< The class rows and their optimiser state: all that has a row per class.

  int64_t bytes() const;
};

/// Sorts the state of `module`, and that of its optimiser if there is one.
TrainingState training_state(const nn::Module& module, const TensorMap& optimizer_state = {});

/// Writes a checkpoint's files into the existing `folder`, and flushes them. The manifest comes last, with the files
/// and the description of `training` filled in.
void write_checkpoint(const std::filesystem::path& folder, Manifest manifest, const TrainingState& state,
                      const Dataset& training);

/// Whether a checkpoint may have a file of this name.
bool is_checkpoint_file(const std::string& name);

/// A saved checkpoint whose files have been checked.
class Checkpoint {
 public:
  /// Reads every file once, and throws `DamagedCheckpoint` if one is not as the manifest says.
  explicit Checkpoint(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  void load(const TrainingState& state) const;
  /// The layout and classes of the training set, without its samples.
  DatasetPointer training_outline() const;

 private:
  void load_class_rows(const TensorMap& tensors) const;

  std::filesystem::path folder_;
  Manifest manifest_;
};

}  // namespace tessera
