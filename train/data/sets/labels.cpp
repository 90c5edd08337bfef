#include <numeric>

#include <tessera/core/log.h>
#include <tessera/train/data/dataset.h>
#include <tessera/train/data/sets/labels.h>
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

void TextLabels::add(std::string_view name) {
  labels_.push_back(is_ascii(name) ? names_.number_of(name) : names_.number_of(to_nfc(name)));
}

void TextLabels::add_unlabelled() { labels_.push_back(Dataset::no_label); }

void TextLabels::finish(const std::string& source) {
  order_.resize(classes());
  std::iota(order_.begin(), order_.end(), 0);
  sort_classes(order_, [&](int32_t number) { return names_[number]; });
  std::vector<int32_t> label_of(classes());
  for (int32_t label = 0; label < classes(); ++label) {
    label_of[order_[label]] = label;
    numbered_ = numbered_ && names_[order_[label]] == std::to_string(label);
  }
  for (int32_t& label : labels_) label = label == Dataset::no_label ? label : label_of[label];
  warn_of_accidents(source);
}

void TextLabels::warn_of_accidents(const std::string& source) const {
  if (size() > 2 && classes() == size()) {
    log_warning("{}: each of the {} samples has a class of its own. Are these the labels?", source, size());
  }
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
