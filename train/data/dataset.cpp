#include <unordered_map>
#include <utility>
#include <vector>

#include <tessera/core/error.h>
#include <tessera/train/data/dataset.h>

namespace tessera {
namespace {

class Relabelled final : public Dataset {
 public:
  Relabelled(DatasetPointer training, DatasetPointer samples)
      : training_(std::move(training)), samples_(std::move(samples)), labels_(samples_->classes(), no_label) {
    std::unordered_map<std::string, int64_t> by_name;
    for (int64_t own = 0; own < samples_->classes(); ++own) by_name.emplace(samples_->class_name(own), own);
    for (int64_t label = 0; label < training_->classes(); ++label) {
      const auto found = by_name.find(training_->class_name(label));
      if (found != by_name.end()) labels_[found->second] = label;
    }
    for (int64_t own = 0; own < samples_->classes(); ++own) {
      if (labels_[own] != no_label) continue;
      labels_[own] = training_->classes() + std::ssize(unseen_);
      unseen_.push_back(own);
    }
  }

  std::string source() const override { return samples_->source(); }
  int64_t size() const override { return samples_->size(); }
  SampleLayout layout() const override { return samples_->layout(); }
  int64_t classes() const override { return training_->classes() + std::ssize(unseen_); }
  uint64_t fingerprint() const override { return samples_->fingerprint(); }

  std::string class_name(int64_t label) const override {
    const int64_t known = training_->classes();
    return label < known ? training_->class_name(label) : samples_->class_name(unseen_[label - known]);
  }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    const int64_t own = read_checked(*samples_, index, random, input);
    return own == no_label ? no_label : labels_[own];
  }

 private:
  DatasetPointer training_;
  DatasetPointer samples_;
  std::vector<int64_t> labels_;  ///< By the set's own label.
  std::vector<int64_t> unseen_;  ///< The set's own labels of the classes that training lacks.
};

bool same_classes(const Dataset& a, const Dataset& b) {
  if (a.classes() != b.classes()) return false;
  for (int64_t label = 0; label < a.classes(); ++label) {
    if (a.class_name(label) != b.class_name(label)) return false;
  }
  return true;
}

}  // namespace

int64_t read_checked(const Dataset& dataset, int64_t index, RandomStream& random, std::span<uint8_t> input) {
  const int64_t label = dataset.read(index, random, input);
  if (label < Dataset::no_label || label >= dataset.classes()) {
    fail<InputError>("{}: sample {} has the label {}, but the labels run from 0 to {}", dataset.source(), index, label,
                     dataset.classes() - 1);
  }
  return label;
}

DatasetPointer with_classes_of(DatasetPointer training, DatasetPointer evaluation) {
  if (same_classes(*training, *evaluation)) return evaluation;  // spares a table, which for millions of classes counts
  return std::make_shared<Relabelled>(std::move(training), std::move(evaluation));
}

}  // namespace tessera
