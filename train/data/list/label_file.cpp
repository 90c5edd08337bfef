#include <algorithm>

#include <tessera/train/data/list/label_file.h>
#include <tessera/train/data/list/layout.h>

namespace tessera::list {
namespace {

constexpr int sampled_rows = 50;
constexpr char no_separator = '\n';

bool lists_images(const TextFile& file) {
  LineReader lines(file);
  for (int count = 0; count < sampled_rows && lines.next_filled(); ++count) {
    for (std::string_view rest = lines.line(); !rest.empty();) {
      const size_t end = std::min(rest.find_first_of(" \t,;|\""), rest.size());
      if (has_image_extension(rest.substr(0, end))) return true;
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
  }
  return false;
}

bool occurs_again(RowReader row) {
  for (const Fields first = row.fields(); row.next();) {
    if (row.fields() == first) return true;
  }
  return false;
}

/// A table has a header that names its labels, or else a chosen column. Without either, each line is a label.
Layout layout_of_table(const TextFile& file, const ColumnChoice& choice, const std::string& key) {
  for (const char separator : {'\t', ';', ',', no_separator}) {
    if (separator != no_separator && file.content().substr(0, 1 << 16).find(separator) == std::string_view::npos)
      continue;
    RowReader row(file, separator);
    for (int count = 0; count < sampled_rows && row.next(); ++count) {
      const Fields& names = row.fields();
      const std::vector<size_t> headed = label_headings(names);
      // Further down, a lone "person" or "product" is a label like any other.
      const bool may_be_header = row.width() > 1 || (separator == no_separator && count == 0);
      if (!may_be_header) continue;
      Layout layout{.separator = separator, .first_line = row.number() + 1, .columns = row.width()};
      if (choice.number() || choice.named_in(names)) {
        layout.label_column = choice.find(names, row.width());
        if (choice.number() && headed.empty()) layout.first_line = row.number();
        return layout;
      }
      if (choice.name || headed.empty() || (row.width() == 1 && occurs_again(row))) continue;
      row.place().require(headed.size() == 1, "several columns could hold the labels: {}. Set {}.label_column to one.",
                          list_columns(headed, names), key);
      layout.label_column = headed.front();
      return layout;
    }
  }
  choice.place.require(!choice.name, "is '{}', but '{}' has no such column", choice.name.value_or(""), file.source());
  return {.separator = no_separator, .columns = 1};
}

}  // namespace

TextLabels read_label_file(const TextFile& file, const ColumnChoice& choice, const std::string& key) {
  const bool images = lists_images(file);
  const Layout layout = images ? find_layout(file, {key, {}, choice, [](const std::string&) { return false; }})
                               : layout_of_table(file, choice, key);
  TextLabels labels;
  for (RowReader row(file, layout.separator); row.next();) {
    if (row.number() < layout.first_line) continue;
    Fields fields = row.fields();
    if (layout.separator == blanks) rejoin_path(fields, layout.path_column, row.line());
    if (fields.size() > layout.columns && !choice.name) {
      row.place().fail("{} has {} fields, but the table has {}", excerpt(row.line()), fields.size(), layout.columns);
    }
    const std::string_view label = layout.label_column < fields.size() ? label_in(fields[layout.label_column]) : "";
    if (label.empty()) row.place().fail("{} has no label in column {}", excerpt(row.line()), layout.label_column + 1);
    labels.add(label);
  }
  return labels;
}

}  // namespace tessera::list
