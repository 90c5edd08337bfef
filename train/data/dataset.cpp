#include <utility>
#include <vector>

#include <tessera/core/error.h>
#include <tessera/train/data/class_matching.h>
#include <tessera/train/data/dataset.h>

namespace tessera {
namespace {

class Relabelled final : public DatasetView {
 public:
  Relabelled(DatasetPointer training, DatasetPointer samples)
      : DatasetView(std::move(samples)), training_(std::move(training)), labels_(match_classes(*training_, inner())) {
    for (int64_t own = 0; own < inner().classes(); ++own) {
      if (labels_[own] != no_label) continue;
      labels_[own] = training_->classes() + std::ssize(unseen_);
      unseen_.push_back(own);
    }
  }

  int64_t classes() const override { return training_->classes() + std::ssize(unseen_); }
  bool has_numbered_classes() const override { return false; }

  std::string class_name(int64_t label) const override {
    const int64_t known = training_->classes();
    return label < known ? training_->class_name(label) : inner().class_name(unseen_[label - known]);
  }

  int64_t label(int64_t index) const override { return relabelled(index, inner().label(index)); }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    return relabelled(index, inner().read(index, random, input));
  }

 private:
  int64_t relabelled(int64_t index, int64_t own) const {
    return checked_label(inner(), index, own) == no_label ? no_label : labels_[own];
  }

  DatasetPointer training_;
  std::vector<int64_t> labels_;  ///< By the set's own label.
  std::vector<int64_t> unseen_;  ///< The set's own labels of the classes that training lacks.
};

/// Numbered classes, and more of them than the set uses.
class Widened final : public DatasetView {
 public:
  Widened(DatasetPointer samples, int64_t classes) : DatasetView(std::move(samples)), classes_(classes) {}

  int64_t classes() const override { return classes_; }
  std::string class_name(int64_t label) const override { return std::to_string(label); }

 private:
  int64_t classes_;
};

bool same_classes(const Dataset& a, const Dataset& b) {
  if (a.classes() != b.classes()) return false;
  for (int64_t label = 0; label < a.classes(); ++label) {
    if (a.class_name(label) != b.class_name(label)) return false;
  }
  return true;
}

}  // namespace

int64_t Dataset::label(int64_t index) const {
  std::vector<uint8_t> input(layout().bytes());
  RandomStream random(RandomKey{});
  return read(index, random, input);
}

int64_t checked_label(const Dataset& dataset, int64_t index, int64_t label) {
  if (label < Dataset::no_label || label >= dataset.classes()) {
    fail<InputError>("{}: sample {} has the label {}, but the labels run from 0 to {}", dataset.source(), index, label,
                     dataset.classes() - 1);
  }
  return label;
}

std::vector<LabelRange> unused_labels(const std::vector<bool>& used) {
  std::vector<LabelRange> ranges;
  for (int64_t label = 0; label < std::ssize(used); ++label) {
    if (used[label]) continue;
    if (ranges.empty() || ranges.back().end < label) ranges.push_back({label});
    ranges.back().end = label + 1;
  }
  return ranges;
}

int64_t read_checked(const Dataset& dataset, int64_t index, RandomStream& random, std::span<uint8_t> input) {
  return checked_label(dataset, index, dataset.read(index, random, input));
}

DatasetPointer with_classes_of(DatasetPointer training, DatasetPointer evaluation) {
  if (training->has_numbered_classes() && evaluation->has_numbered_classes()) {
    if (evaluation->classes() >= training->classes()) return evaluation;
    return std::make_shared<Widened>(std::move(evaluation), training->classes());
  }
  if (same_classes(*training, *evaluation)) return evaluation;  // spares a table, which for millions of classes counts
  return std::make_shared<Relabelled>(std::move(training), std::move(evaluation));
}

}  // namespace tessera
