#include <algorithm>
#include <cmath>
#include <utility>

#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/permutation.h>
#include <tessera/train/data/sets/split.h>

namespace tessera {
namespace {

/// Some samples of a set, in their order.
class SomeSamples final : public DatasetView {
 public:
  SomeSamples(DatasetPointer whole, std::vector<int64_t> samples)
      : DatasetView(std::move(whole)), samples_(std::move(samples)) {
    fingerprint_.add(inner().fingerprint());
    for (const int64_t sample : samples_) fingerprint_.add(sample);
  }

  int64_t size() const override { return std::ssize(samples_); }
  uint64_t fingerprint() const override { return fingerprint_.value(); }
  int64_t label(int64_t index) const override { return inner().label(samples_[index]); }
  std::vector<LabelRange> empty_classes() const override { return inner().empty_classes(); }
  SampleOrigin origin(int64_t index) const override { return inner().origin(samples_[index]); }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    return read_checked(inner(), samples_[index], random, input);
  }

 private:
  std::vector<int64_t> samples_;
  Fingerprint fingerprint_;
};

/// A set that forgets the classes of which it has no samples, so that a head has no rows for them.
class SomeClasses final : public DatasetView {
 public:
  SomeClasses(DatasetPointer samples, std::vector<int64_t> classes)
      : DatasetView(std::move(samples)), classes_(std::move(classes)) {}

  int64_t classes() const override { return std::ssize(classes_); }
  std::string class_name(int64_t label) const override { return inner().class_name(classes_[label]); }
  bool has_numbered_classes() const override { return false; }
  int64_t label(int64_t index) const override { return renumbered(inner().label(index)); }

  std::vector<LabelRange> empty_classes() const override {
    std::vector<LabelRange> ranges;
    for (const auto [first, end] : inner().empty_classes()) {
      if (renumbered(first) < renumbered(end)) ranges.push_back({renumbered(first), renumbered(end)});
    }
    return ranges;
  }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    return renumbered(inner().read(index, random, input));
  }

 private:
  int64_t renumbered(int64_t label) const {
    return label == no_label ? no_label : std::ranges::lower_bound(classes_, label) - classes_.begin();
  }

  std::vector<int64_t> classes_;  ///< Their labels in the whole set, ascending.
};

/// The numbers of [0, count), in two ascending lists.
struct Sides {
  Sides(int64_t count, const auto& is_held_out) {
    for (int64_t number = 0; number < count; ++number) (is_held_out(number) ? held_out : kept).push_back(number);
  }

  std::vector<int64_t> kept;
  std::vector<int64_t> held_out;
};

int64_t share_of(int64_t count, double share) { return std::llround(share * static_cast<double>(count)); }

SplitSets split_samples(const DatasetPointer& dataset, Sides samples) {
  return {std::make_shared<SomeSamples>(dataset, std::move(samples.kept)),
          std::make_shared<SomeSamples>(dataset, std::move(samples.held_out))};
}

SplitSets split_each_class(const DatasetPointer& dataset, const std::vector<int64_t>& labels, double share) {
  std::vector<int64_t> left(dataset->classes());
  for (const int64_t label : labels) {
    if (label != Dataset::no_label) ++left[label];
  }
  // Rounding the running total keeps the share right even if every class is too small for it.
  std::vector<int64_t> wanted(left.size());
  for (int64_t label = 0, before = 0; label < std::ssize(left); before += left[label++]) {
    wanted[label] = std::min(share_of(before + left[label], share) - share_of(before, share), left[label] - 1);
  }
  // Knuth's selection sampling: each sample is taken with the chance that those wanted have among those left.
  RandomStream random({.purpose = purpose("held-out samples")});
  const auto is_held_out = [&](int64_t index) {
    const int64_t label = labels[index];
    if (label == Dataset::no_label || random.between(1, left[label]--) > wanted[label]) return false;
    --wanted[label];
    return true;
  };
  return split_samples(dataset, {dataset->size(), is_held_out});
}

SplitSets split_whole_classes(const DatasetPointer& dataset, const std::vector<int64_t>& labels, double share) {
  const int64_t count = dataset->classes();
  const Permutation order(count, {.purpose = purpose("held-out classes")});
  const int64_t wanted = std::min(share_of(count, share), count - 1);
  const auto is_held_out = [&](int64_t label) { return label != Dataset::no_label && order[label] < wanted; };
  Sides classes(count, is_held_out);
  const SplitSets samples =
      split_samples(dataset, {dataset->size(), [&](int64_t index) { return is_held_out(labels[index]); }});
  return {std::make_shared<SomeClasses>(samples.kept, std::move(classes.kept)),
          std::make_shared<SomeClasses>(samples.held_out, std::move(classes.held_out))};
}

}  // namespace

SplitSets split_dataset(const DatasetPointer& dataset, const SplitOptions& options) {
  options.place.require(0 < options.share && options.share < 1, "is {}, but must lie between 0 and 1", options.share);
  std::vector<int64_t> labels(dataset->size());
  for (int64_t index = 0; index < dataset->size(); ++index) {
    labels[index] = checked_label(*dataset, index, dataset->label(index));
  }
  const bool whole = options.by == SplitBy::classes;
  SplitSets sets = (whole ? split_whole_classes : split_each_class)(dataset, labels, options.share);
  options.place.require(sets.held_out->size() > 0, "{} holds out none of {} samples in {} classes. Raise it{}.",
                        options.share, dataset->size(), dataset->classes(),
                        whole ? "" : ", or set split_by: class if each class has a single sample");
  return sets;
}

}  // namespace tessera
