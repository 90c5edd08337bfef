#pragma once

#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/sets/names.h>

namespace tessera {

/// The labels of a set that gives each sample's class as text. All are added, and then `finish` numbers the classes.
class TextLabels {
 public:
  /// `name` has no zero byte. Both spellings of an accent are one class.
  void add(std::string_view name);
  void add_unlabelled();
  /// Also warns of names that look like accidents.
  void finish(const std::string& source);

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
