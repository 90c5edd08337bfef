#include <algorithm>

#include <tessera/train/data/sets/list/label_file.h>
#include <tessera/train/data/sets/list/sample_reader.h>

namespace tessera::list {
namespace {

constexpr char no_separator = '\n';

bool lists_images(const TextFile& file) {
  LineReader lines(file);
  for (size_t count = 0; count < sampled_rows && lines.next_filled(); ++count) {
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

/// If `row` can begin a table: as a header that names the labels, or else as the first row with the chosen column.
std::optional<Layout> table_from(const RowReader& row, char separator, const Hints& hints) {
  const Fields& names = row.fields();
  const std::vector<size_t> headed = label_headings(names);
  Layout layout{.separator = separator, .first_line = row.number(), .columns = row.width(), .has_paths = false};
  if (hints.label.number() || hints.label.named_in(names)) {
    layout.label_column = hints.label.find(names, row.width());
    if (hints.label.number() && headed.empty()) return layout;
  } else if (hints.label.name || headed.empty() || (row.width() == 1 && occurs_again(row))) {
    return std::nullopt;
  } else {
    layout.label_column = only_label_column(headed, names, row.place(), hints.key);
  }
  ++layout.first_line;
  if (row.width() > 1) layout.header = names;  // a lone heading that comes again is a label
  return layout;
}

/// Where no row begins a table, each line is a label.
Layout layout_of_table(const TextFile& file, const Hints& hints) {
  const std::string_view start = file.content().substr(0, 1 << 16);
  for (const char separator : {'\t', ';', ',', no_separator}) {
    if (separator != no_separator && start.find(separator) == std::string_view::npos) continue;
    RowReader row(file, separator);
    for (size_t count = 0; count < sampled_rows && row.next(); ++count) {
      // Further down, a lone "person" or "product" is a label like any other.
      const bool may_be_header = row.width() > 1 || (separator == no_separator && count == 0);
      if (!may_be_header) continue;
      if (const std::optional<Layout> layout = table_from(row, separator, hints)) return *layout;
    }
  }
  const ColumnChoice& choice = hints.label;
  choice.place.require(!choice.name, "is '{}', but '{}' has no such column", choice.name.value_or(""), file.source());
  return {.separator = no_separator, .columns = 1, .has_paths = false};
}

}  // namespace

TextLabels read_label_file(const TextFile& file, const ColumnChoice& choice, const std::string& key) {
  // The images need not be at hand. So no file gives a hint of the layout, and no row is a comment for want of one.
  Hints hints{.key = key, .label = choice, .exists = [](const std::string&) { return false; }};
  const Layout layout = lists_images(file) ? find_layout(file, hints) : layout_of_table(file, hints);
  hints.exists = has_image_extension;
  TextLabels labels;
  for (SampleReader sample(file, layout, hints); sample.next();) labels.add(sample.label());
  return labels;
}

}  // namespace tessera::list
