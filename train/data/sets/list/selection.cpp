#include <algorithm>

#include <tessera/core/log.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/sets/list/selection.h>
#include <tessera/train/files/charsets.h>

namespace tessera::list {
namespace {

using Texts = config::Codec<std::vector<std::string>>;

constexpr size_t shown_values = 8;

bool names_a_part(std::string_view field) {
  constexpr std::string_view parts[] = {"train", "training", "trainval", "val",   "valid",  "validation",
                                        "dev",   "test",     "testing",  "query", "gallery"};
  return std::ranges::count(parts, lowercase(field)) > 0;
}

/// Capitals do not count. `3` also finds the `3.0`, and `true` the `1`, that pandas and spreadsheets make of them.
bool has_value(std::string_view field, const std::string& value) {
  if (field.ends_with('.') && !value.ends_with('.')) field.remove_suffix(1);
  if (fold_case_nfkc(label_in(field)) == fold_case_nfkc(value) || without_zero_decimals(field) == value) return true;
  const bool is_boolean = value == "1" || value == "0" || lowercase(value) == "true" || lowercase(value) == "false";
  return is_boolean && to_flag(field) == to_flag(value);
}

std::string quoted_values(const auto& values) {
  std::string all;
  for (const std::string& value : values) all += (all.empty() ? "" : ", ") + excerpt(value);
  return values.size() < shown_values ? all : all + ", ...";
}

}  // namespace

void read_scalar(const config::Node& node, const config::Limits& limits, Selection& selection) {
  node.place.require(node.is_null() || node.kind == config::Node::Kind::map,
                     "needs columns with their values, as in {{split: train}}, but has {}", summary(node));
  selection = {};
  for (const config::Node& entry : node.children) {
    if (entry.is_null()) continue;
    Selection::Condition condition{{entry.name, entry.place}};
    Texts::read(entry, limits, condition.values);
    entry.place.require(!condition.values.empty(), "needs at least one value");
    selection.conditions.push_back(std::move(condition));
  }
}

config::Node write_scalar(const Selection& selection) {
  config::Node map;
  for (auto [column, values] : selection.conditions) {
    map.kind = config::Node::Kind::map;
    map.children.emplace_back(Texts::write(values)).name = column.name.value_or("");
  }
  return map;
}

std::string_view RowFilter::Column::note(const Fields& row) {
  const std::string_view field = index < row.size() ? row[index] : std::string_view();
  if (seen.size() < shown_values && !field.empty()) seen.emplace(field);
  return field;
}

RowFilter::RowFilter(const Selection& selection, const Layout& layout) : selection_(selection), layout_(layout) {
  for (const Selection::Condition& condition : selection.conditions) {
    tested_.push_back({condition.column.find(layout.header, layout.columns)});
  }
}

bool RowFilter::keeps(const Fields& row) {
  bool kept = true;
  for (size_t i = 0; i < tested_.size(); ++i) {
    const std::string_view field = tested_[i].note(row);
    const std::vector<std::string>& values = selection_.conditions[i].values;
    const auto value = std::ranges::find_if(values, [&](const std::string& one) { return has_value(field, one); });
    if (value != values.end()) tested_[i].matched.insert(*value);
    kept = kept && value != values.end();
  }
  if (!kept) return false;
  if (!splits_) find_split_columns(row);
  for (Column& column : *splits_) column.note(row);
  return true;
}

void RowFilter::find_split_columns(const Fields& first_row) {
  std::vector<size_t> found = split_headings(layout_.header);
  for (size_t index = 0; index < first_row.size(); ++index) {
    if (names_a_part(first_row[index])) found.insert(found.begin(), index);
  }
  std::erase(found, layout_.label_column);
  splits_.emplace();
  if (std::ranges::any_of(tested_, [&](const Column& one) { return std::ranges::count(found, one.index) > 0; })) return;
  for (const size_t index : found) splits_->push_back({index});
}

void RowFilter::require_values(const std::string& source) const {
  for (size_t i = 0; i < tested_.size(); ++i) {
    const Selection::Condition& condition = selection_.conditions[i];
    const config::Place& place = condition.column.place;
    for (const std::string& value : condition.values) {
      if (tested_[i].matched.contains(value)) continue;
      const std::string fault = text("no row of '{}' has {} there. The column has {}.", source, excerpt(value),
                                     tested_[i].seen.empty() ? "nothing" : quoted_values(tested_[i].seen));
      place.require(!tested_[i].matched.empty(), "{}", fault);
      log_warning("{}{}: {}", place.origin(), place.key, fault);
    }
  }
}

void RowFilter::warn_of_mixed_parts(const std::string& source, const std::string& key) const {
  if (!splits_) return;
  for (const Column& column : *splits_) {
    const bool headed = std::ranges::count(split_headings(layout_.header), column.index) > 0;
    if (headed ? column.seen.size() < 2 : std::ranges::count_if(column.seen, names_a_part) < 2) continue;
    const bool named = column.index < layout_.header.size() && !layout_.header[column.index].empty();
    const std::string name = named ? layout_.header[column.index] : std::to_string(column.index + 1);
    return log_warning("{}: the column {} has {}, and the rows of all are used. To take some, set {}.select.{}=VALUE.",
                       source, excerpt(name), quoted_values(column.seen), key, name);
  }
}

}  // namespace tessera::list
