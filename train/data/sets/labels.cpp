#include <numeric>

#include <tessera/core/log.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/dataset.h>
#include <tessera/train/data/sets/labels.h>
#include <tessera/train/data/sets/list/columns.h>
#include <tessera/train/files/charsets.h>

namespace tessera {
namespace {

/// What is left of a name without the slips of typing and of spreadsheets: capitals, a full stop, ".0".
std::string plain_form(std::string_view name) {
  if (name.ends_with(".0")) name.remove_suffix(1);
  if (name.ends_with('.')) name.remove_suffix(1);
  return fold_case_nfkc(name);
}

/// As "1.23457E+11".
bool is_rounded_number(std::string_view name) {
  const size_t exponent = name.find("E+");
  return exponent != std::string_view::npos && is_numeral(name.substr(0, 1)) && is_numeral(name.substr(exponent + 2));
}

}  // namespace

void describe_ignored_labels(config::Section& section, std::vector<std::string>& labels) {
  section.key("ignore_labels", labels, "Leaves out the samples with these labels, such as `[-1]`.").operational();
}

bool is_ignored(std::string_view label, std::span<const std::string> ignored) {
  return std::ranges::any_of(ignored, [&](const std::string& name) {
    return name == list::without_zero_decimals(label) || to_nfc(name) == to_nfc(label);
  });
}

void warn_of_marker_label(const Dataset& set, const std::string& key) {
  constexpr int64_t fewest_classes = 4;  // -1, 0 and 1 are a scale
  // Classes are sorted, and a minus comes before the digits.
  if (set.classes() < fewest_classes || list::without_zero_decimals(set.class_name(0)) != "-1") return;
  for (int64_t label = 1; label < set.classes(); ++label) {
    if (!is_numeral(list::without_zero_decimals(set.class_name(label)))) return;
  }
  log_warning("{}: the label -1 is a class like the other {}. If it marks junk, set {}.ignore_labels=-1.", set.source(),
              set.classes() - 1, key);
}

void TextLabels::add(std::string_view name) {
  labels_.push_back(is_ascii(name) ? names_.number_of(name) : names_.number_of(to_nfc(name)));
}

void TextLabels::add_unlabelled() { labels_.push_back(Dataset::no_label); }

std::vector<int64_t> TextLabels::leave_out(std::span<const std::string> ignored) {
  TextLabels kept;
  std::vector<int64_t> samples;
  for (int64_t sample = 0; sample < size(); ++sample) {
    const bool unlabelled = labels_[sample] == Dataset::no_label;
    if (is_ignored(unlabelled ? "-1" : names_[labels_[sample]], ignored)) continue;
    kept.labels_.push_back(unlabelled ? labels_[sample] : kept.names_.number_of(names_[labels_[sample]]));
    samples.push_back(sample);
  }
  *this = std::move(kept);
  return samples;
}

void TextLabels::finish(const std::string& source, bool training) {
  order_.resize(classes());
  std::iota(order_.begin(), order_.end(), 0);
  sort_classes(order_, [&](int32_t number) { return names_[number]; });
  std::vector<int32_t> label_of(classes());
  for (int32_t label = 0; label < classes(); ++label) {
    label_of[order_[label]] = label;
    numbered_ = numbered_ && names_[order_[label]] == std::to_string(label);
  }
  for (int32_t& label : labels_) label = label == Dataset::no_label ? label : label_of[label];
  if (training && size() > 2 && classes() == size()) {
    log_warning("{}: each of the {} samples has a class of its own. Are these the labels?", source, size());
  }
  warn_of_accidents(source);
}

void TextLabels::warn_of_accidents(const std::string& source) const {
  if (size() > 0 && classes() == 0) log_warning("{}: none of the {} samples has a label", source, size());
  if (numbered_) return;
  NameIndex plain_forms;
  for (int32_t number = 0; number < classes(); ++number) {
    const std::string_view name = names_[number];
    if (is_rounded_number(name)) {
      return log_warning("{}: a spreadsheet seems to have rounded the label {}, which may join several classes", source,
                         excerpt(name));
    }
    if (const int32_t twin = plain_forms.number_of(plain_form(name)); twin != number) {
      return log_warning("{}: the labels {} and {} look alike, but are two classes", source, excerpt(names_[twin]),
                         excerpt(name));
    }
  }
}

void TextLabels::add_to(Fingerprint& fingerprint) const {
  for (const int32_t number : order_) fingerprint.add(names_[number]);
  for (const int32_t label : labels_) fingerprint.add(label);
}

}  // namespace tessera
