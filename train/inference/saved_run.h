#pragma once

#include <mutex>

#include <tessera/ops/margin/head.h>
#include <tessera/train/data/sets/image_dataset.h>
#include <tessera/train/inference/source.h>

namespace tessera {

struct EmbedOptions {
  bool flip = false;      ///< Takes the mean of an image's features and its mirror image's.
  bool normalize = true;  ///< Scales each embedding to length 1.
};

/// A trained network with its preprocessing, in this one process, however many ranks trained it:
///
///   const SavedRun run("runs/products", {.overrides = {"device=cpu"}});
///   const Tensor embeddings = run.embed({run.read_image("shoe.jpg")});
///
/// Several threads may use one at once. They prepare their images side by side, and take turns with the network.
class SavedRun {
 public:
  /// Opens a run of the `classify` task, or a config with `model.weights`, which has no classes. It reads the network's
  /// weights, but not the class rows. Throws `InputError` for what it cannot use.
  explicit SavedRun(const std::filesystem::path& path, const SavedRunOptions& options = {},
                    const Registry& registry = builtin_registry());

  const RunConfig& config() const { return config_; }
  /// Of the checkpoint, or else 0.
  int64_t step() const { return checkpoint_ ? checkpoint_->manifest().step : 0; }
  TensorOptions compute() const { return network().compute_options(); }
  const SampleLayout& layout() const { return data_.layout; }
  /// The length of an embedding.
  int64_t features() const { return model_.features; }
  /// In evaluation mode, with PyTorch's names. Whoever runs it directly must keep other threads away.
  nn::Layer& network() const { return *model_.network; }

  /// Decodes a file as training did.
  Image read_image(const std::filesystem::path& path) const;
  /// Images of any size as a batch's inputs, on the CPU.
  Tensor prepare(std::vector<Image> images) const;
  /// [B, features] on the network's device, in float32 or float64, from a batch's `inputs` on any device.
  Tensor embed(const Tensor& inputs, const EmbedOptions& options = {}) const;
  Tensor embed(std::vector<Image> images, const EmbedOptions& options = {}) const {
    return embed(prepare(std::move(images)), options);
  }

  int64_t classes() const { return data_.classes; }
  /// The training set's layout and classes, without its samples. The first call reads the names.
  const Dataset& training_outline() const { return *shared_training_outline(); }
  DatasetPointer shared_training_outline() const;
  std::string class_name(int64_t label) const;
  /// The head's weight [classes, features], or [classes, sub_centers, features], and its bias if it has one, as they
  /// were learned. They are on the network's device, and the first call reads them.
  const ClassShard& class_rows() const;
  /// The `k` best classes, or all if there are fewer, for embeddings that were not normalised. The values are cosines
  /// for an `arcface` head, and probabilities for `fc`. Classes that had no training sample take no part.
  TopK classify(const Tensor& embeddings, int64_t k) const;
  /// The same value for one class of each embedding, as [B] on the CPU. It is NaN for a label that takes no part.
  Tensor score_labels(const Tensor& embeddings, const std::vector<int64_t>& labels) const;

 private:
  /// The classes that had training samples.
  struct Candidates {
    ClassShard rows;
    Tensor labels;  ///< Of the rows, on the CPU. Undefined if those are all.

    /// None for a label that has none.
    std::optional<int64_t> row_of(int64_t label) const;
  };

  const Candidates& candidates() const;
  HeadOptions scoring_head() const;
  /// Turns `logits` [B, any] into cosines or probabilities.
  Tensor as_scores(const Tensor& logits, const Tensor& embeddings) const;
  /// Of the ascending `labels`, or without them of all classes.
  ClassShard read_class_rows(const std::vector<int64_t>& labels = {}) const;

  RunConfig config_;
  std::optional<Checkpoint> checkpoint_;
  Preprocessor preprocessor_;
  DataRecord data_;
  Model model_;

  mutable std::recursive_mutex turn_;
  mutable DatasetPointer outline_;
  mutable ClassShard class_rows_;
  mutable Candidates candidates_;
};

}  // namespace tessera
