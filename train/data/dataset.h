#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <tessera/core/dtype.h>
#include <tessera/core/philox.h>
#include <tessera/core/shape.h>

namespace tessera {

/// What one sample's input is. Its first axis lies innermost in memory, so an image [C, H, W] is channels-last.
struct SampleLayout {
  Shape shape;
  DType dtype = DType::uint8;

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};

/// Where a sample is stored.
struct SampleOrigin {
  std::string file;    ///< Empty if that is unknown.
  int64_t part = 0;    ///< Tells apart the samples of one file: a row, say, or an offset.
  std::string camera;  ///< Which took it, if the set says.
};

/// The labels from `first` up to, but without, `end`.
struct LabelRange {
  int64_t first = 0;
  int64_t end = 0;

  bool operator==(const LabelRange&) const = default;
};

/// Numbered samples of one layout, each with a class. Every member may be called from several threads at once.
class Dataset {
 public:
  /// The label of a sample that belongs to no class.
  static constexpr int64_t no_label = -1;

  virtual ~Dataset() = default;

  /// Where the samples come from, for messages: a path, say.
  virtual std::string source() const = 0;
  virtual int64_t size() const = 0;
  virtual SampleLayout layout() const = 0;

  virtual int64_t classes() const = 0;
  /// Unless overridden, the label in decimal.
  virtual std::string class_name(int64_t label) const { return std::to_string(label); }
  /// A promise that each class is named by its label in decimal, which spares looking at millions of names.
  virtual bool has_numbered_classes() const { return false; }
  /// If the inputs are tokens: their names, by number.
  virtual std::span<const std::string> vocabulary() const { return {}; }

  /// Changes when the samples or their order do, but not when the files are moved. A run resumes only on the same one.
  virtual uint64_t fingerprint() const = 0;

  /// Fills `input`, which has the layout's size, and returns the label. All chance must come from `random`.
  virtual int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const = 0;
  /// The label alone. Unless overridden, it costs a `read`.
  virtual int64_t label(int64_t index) const;
  /// If the set passes over samples that it cannot read: what was wrong with each one so far.
  virtual std::vector<std::string> skipped() const { return {}; }
  /// For finding the samples that two sets share. It should not touch the disk.
  virtual SampleOrigin origin(int64_t /*index*/) const { return {}; }
  /// The classes that have a number but no sample, ascending. The first call may read through the set. A view does not
  /// pass these on by itself, since it may have other labels.
  virtual std::vector<LabelRange> empty_classes() const { return {}; }
};

using DatasetPointer = std::shared_ptr<const Dataset>;

/// A base for sets that are another set, but for what they override.
class DatasetView : public Dataset {
 public:
  std::string source() const override { return inner_->source(); }
  int64_t size() const override { return inner_->size(); }
  SampleLayout layout() const override { return inner_->layout(); }
  int64_t classes() const override { return inner_->classes(); }
  std::string class_name(int64_t label) const override { return inner_->class_name(label); }
  bool has_numbered_classes() const override { return inner_->has_numbered_classes(); }
  std::span<const std::string> vocabulary() const override { return inner_->vocabulary(); }
  uint64_t fingerprint() const override { return inner_->fingerprint(); }
  int64_t label(int64_t index) const override { return inner_->label(index); }
  std::vector<std::string> skipped() const override { return inner_->skipped(); }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    return inner_->read(index, random, input);
  }

  /// A view of another size numbers its samples in a way of its own.
  SampleOrigin origin(int64_t index) const override {
    return size() == inner_->size() ? inner_->origin(index) : SampleOrigin{};
  }

 protected:
  explicit DatasetView(DatasetPointer inner) : inner_(std::move(inner)) {}

  const Dataset& inner() const { return *inner_; }

 private:
  DatasetPointer inner_;
};

/// `label`, which `dataset` gave for the sample `index`. Throws `InputError` if it is neither a class nor `no_label`.
int64_t checked_label(const Dataset& dataset, int64_t index, int64_t label);

/// The labels for which `used` is false.
std::vector<LabelRange> unused_labels(const std::vector<bool>& used);

/// `dataset.read`, with its label so checked.
int64_t read_checked(const Dataset& dataset, int64_t index, RandomStream& random, std::span<uint8_t> input);

/// `evaluation`, with each class under the label that `training` gives to that name. Classes that `training` lacks
/// follow its own, so the result has more `classes()` than `training` exactly if some are unseen.
DatasetPointer with_classes_of(DatasetPointer training, DatasetPointer evaluation);

}  // namespace tessera
