#pragma once

#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/sets/names.h>

namespace tessera {

namespace config {
class Section;
}
class Dataset;

/// Gives a set's section the key `ignore_labels`.
void describe_ignored_labels(config::Section& section, std::vector<std::string>& labels);
/// Whether `label` is one of those, as it is or as a spreadsheet turns it into "-1.0".
bool is_ignored(std::string_view label, std::span<const std::string> ignored);
/// Warns if -1 stands among many numbered classes, where it is likely to mark samples that have none.
void warn_of_marker_label(const Dataset& set, const std::string& key);

/// The labels of a set that gives each sample's class as text. All are added, and then `finish` numbers the classes.
class TextLabels {
 public:
  /// `name` has no zero byte. Both spellings of an accent are one class.
  void add(std::string_view name);
  void add_unlabelled();
  /// Drops the samples with those labels, and returns the former numbers of the others.
  std::vector<int64_t> leave_out(std::span<const std::string> ignored);
  /// Also warns of names that look like accidents, and of one sample to a class if the set is for `training`.
  void finish(const std::string& source, bool training = true);

  int64_t size() const { return std::ssize(labels_); }
  int64_t operator[](int64_t sample) const { return labels_[sample]; }
  int64_t classes() const { return names_.size(); }
  std::string class_name(int64_t label) const { return std::string(names_[order_[label]]); }
  /// Whether each class is named by its label.
  bool numbered() const { return numbered_; }
  void add_to(Fingerprint& fingerprint) const;

 private:
  void warn_of_accidents(const std::string& source) const;

  NameIndex names_;
  std::deque<int32_t> labels_;
  std::vector<int32_t> order_;  ///< By label, the number of its name.
  bool numbered_ = true;
};

}  // namespace tessera
