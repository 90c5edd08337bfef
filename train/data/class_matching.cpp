#include <algorithm>
#include <charconv>
#include <unordered_map>

#include <tessera/train/data/class_matching.h>

namespace tessera {
namespace {

/// The label of the class `name` among `classes` numbered ones, or `no_label`. "007" is not "7".
int64_t numbered_label(const std::string& name, int64_t classes) {
  int64_t label = Dataset::no_label;
  std::from_chars(name.data(), name.data() + name.size(), label);
  return 0 <= label && label < classes && std::to_string(label) == name ? label : Dataset::no_label;
}

/// A set's class names without their last `dropped` bytes.
struct ShortenedNames {
  const Dataset& set;
  size_t dropped = 0;

  std::string operator[](int64_t label) const {
    std::string name = set.class_name(label);
    name.resize(name.size() - dropped);
    return name;
  }
};

std::vector<int64_t> match_names(const ShortenedNames& training, const ShortenedNames& samples) {
  std::vector<int64_t> labels(samples.set.classes(), Dataset::no_label);
  if (training.set.has_numbered_classes()) {
    for (int64_t own = 0; own < std::ssize(labels); ++own) {
      labels[own] = numbered_label(samples[own], training.set.classes());
    }
    return labels;
  }
  std::unordered_map<std::string, int64_t> by_name;
  for (int64_t own = 0; own < std::ssize(labels); ++own) by_name.emplace(samples[own], own);
  for (int64_t label = 0; label < training.set.classes(); ++label) {
    const auto found = by_name.find(training[label]);
    if (found != by_name.end()) labels[found->second] = label;
  }
  return labels;
}

}  // namespace

std::string shared_subfolders(const Dataset& set) {
  if (set.classes() < 2) return "";
  std::string ending = set.class_name(0);
  ending.erase(0, ending.find('/'));
  for (int64_t label = 1; label < set.classes() && !ending.empty(); ++label) {
    const std::string name = set.class_name(label);
    while (!name.ends_with(ending)) ending.erase(0, ending.find('/', 1));
  }
  return ending;
}

std::vector<int64_t> match_classes(const Dataset& training, const Dataset& samples) {
  std::vector<int64_t> labels = match_names({training}, {samples});
  if (std::ranges::count(labels, Dataset::no_label) < std::ssize(labels)) return labels;
  const ShortenedNames known{training, shared_subfolders(training).size()};
  const ShortenedNames own{samples, shared_subfolders(samples).size()};
  // Sets that both have an ending, as "/front" and "/back", tell their classes apart on purpose.
  return (known.dropped > 0) != (own.dropped > 0) ? match_names(known, own) : labels;
}

}  // namespace tessera
