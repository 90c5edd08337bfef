// The paths are the one sure thing in a list: they end as images do, or name files that exist, perhaps by an id. So the
// separator is the one that sets paths apart in most rows, the data begin at the first path, and what lies above is a
// header or a title.
#include <algorithm>
#include <map>
#include <set>
#include <span>

#include <tessera/core/log.h>
#include <tessera/train/data/sets/list/layout.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/refusals.h>

namespace tessera::list {
namespace {

constexpr size_t probed_columns = 16;  ///< Only so many fields of a row are looked for on the disk.

struct Row {
  Fields fields;
  size_t width;
  std::string_view line;
  int number;
  std::vector<size_t> paths;  ///< The columns that hold one.

  bool is_comment() const { return trimmed(line).starts_with('#') && paths.empty(); }
  bool is_data() const { return !paths.empty() && fields.size() > 1; }
  bool names_a_file() const { return is_data() && !is_web_address((*this)[paths.front()]); }
  std::string_view operator[](size_t column) const {
    return column < fields.size() ? fields[column] : std::string_view();
  }
};

/// By the best evidence that the row has: an extension, a file on the disk, or else a web address.
std::vector<size_t> paths_in(const Fields& fields, const Hints& hints) {
  std::vector<size_t> paths;
  std::vector<size_t> addresses;
  for (size_t column = 0; column < fields.size(); ++column) {
    if (has_image_extension(fields[column])) (is_web_address(fields[column]) ? addresses : paths).push_back(column);
  }
  if (!paths.empty()) return paths;
  for (size_t column = 0; column < std::min(fields.size(), probed_columns); ++column) {
    if (hints.exists(fields[column])) paths.push_back(column);
  }
  return paths.empty() ? addresses : paths;
}

/// The first rows, as one separator parts them.
struct Sample {
  Sample(const TextFile& file, char separator, const Hints& hints) : separator(separator) {
    try {
      for (RowReader reader(file, separator); wants_more() && reader.next();) {
        Row& row = rows.emplace_back(Row{reader.fields(), reader.width(), reader.line(), reader.number()});
        if (!trimmed(row.line).starts_with("# ")) row.paths = paths_in(row.fields, hints);
      }
    } catch (const InputError&) {  // quotes may pair up only under the right separator
      fault = std::current_exception();
    }
    if (hints.has_ids && !hints.selecting.empty() && std::ranges::none_of(rows, &Row::names_a_file)) {
      take_ids_by_heading(hints);
    }
    score = std::ranges::count_if(rows, &Row::is_data);
  }

  /// The first rows may all be of a part that is not selected, and whose images lie elsewhere.
  void take_ids_by_heading(const Hints& hints) {
    const auto header =
        std::ranges::find_if(rows, [&](const Row& row) { return hints.selecting.front().named_in(row.fields); });
    if (header == rows.end()) return;
    std::vector<size_t> columns = id_headings(header->fields);
    if (columns.empty()) columns = path_headings(header->fields);
    if (hints.path.number() || hints.path.named_in(header->fields)) {
      columns = {hints.path.find(header->fields, header->width)};
    }
    for (Row& row : std::span(header + 1, rows.end())) {
      if (!row.is_comment() && columns.size() == 1) row.paths = columns;
    }
  }

  /// Rows that are mostly comments, and no data, are followed by as many again.
  bool wants_more() const {
    if (rows.empty() || rows.size() % sampled_rows != 0) return true;
    const std::span last = std::span(rows).last(sampled_rows);
    return std::ranges::none_of(last, &Row::is_data) &&
           2 * std::ranges::count_if(last, &Row::is_comment) > std::ssize(last);
  }

  char separator;
  std::vector<Row> rows;
  int64_t score;
  std::exception_ptr fault;
};

Sample best_sample(const TextFile& file, const Hints& hints) {
  LineReader lines(file);
  require<InputError>(lines.next_filled(), "{}: the list is empty", file.source());
  if (lines.line().size() == 5 && lowercase(lines.line()).starts_with("sep=")) return {file, lines.line()[4], hints};
  Sample best(file, '\t', hints);
  for (const char separator : {';', ',', '|', blanks}) {
    Sample other(file, separator, hints);
    // Blanks also follow commas, and so must do much better than they.
    const int64_t to_beat = separator == blanks && best.separator != '\t' ? 2 * best.score : best.score;
    if (other.score > to_beat || (best.score == 0 && other.fault)) best = std::move(other);
  }
  return best;
}

[[noreturn]] void explain_absence(const TextFile& file, const Sample& sample, const Hints& hints) {
  const std::string_view form = file.content().find_first_of("{[<") == 0 ? known_form(file.content()) : "";
  require<InputError>(form.empty(), "{}: it is {}, which is not supported. A list has a path and a label in each row.",
                      file.source(), form);
  if (sample.fault) std::rethrow_exception(sample.fault);
  require<InputError>(sample.rows.empty() || !std::ranges::all_of(sample.rows, &Row::is_comment),
                      "{}: the list has nothing but comments", file.source());
  for (const Row& row : sample.rows) {
    const std::string_view line = row.line.substr(0, row.line.find_last_not_of(" \t,;|\"") + 1);
    if (row.is_comment() || !has_image_extension(line)) continue;
    config::Place{file.source(), row.number}.fail("{} has no label beside its path", excerpt(row.line));
  }
  fail<InputError>("{}: found no row with an image's path and a label. {}", file.source(),
                   hints.root.empty() ? text("If it has ids, set {}.root to the folder of their images.", hints.key)
                                      : text("Nor do its first rows have the id of an image in '{}'.", hints.root));
}

/// With blanks between the fields: where paths begin. Only the disk can tell "old photos/1.jpg" from a label and a
/// path.
size_t start_of_paths(std::span<const Row> data, const Hints& hints) {
  if (const std::optional<size_t> given = hints.path.number()) return *given;
  size_t shortest = SIZE_MAX;
  for (const Row& row : data) shortest = row.is_data() ? std::min(shortest, row.paths.front()) : shortest;
  for (const Row& row : data) {
    for (size_t first = 0; first <= std::min(shortest, probed_columns) && row.is_data(); ++first) {
      Fields fields = row.fields;
      rejoin_path(fields, first, row.line);
      if (hints.exists(fields[first])) return first;
    }
  }
  // A bare name after a word with a folder in it is the end of that path, if a label can still follow.
  const Fields& words = data.front().fields;
  const auto has_folder = [](const std::string& word) { return word.find_first_of("/\\") != std::string::npos; };
  const size_t first_folder = std::ranges::find_if(words, has_folder) - words.begin();
  const bool leaves_a_label = !hints.has_labels || (shortest + 1 < words.size() && !hints.label.name);
  return first_folder < shortest && leaves_a_label && !has_folder(words[shortest]) ? first_folder : shortest;
}

class Inference {
 public:
  Inference(const TextFile& file, const Hints& hints) : file_(file), hints_(hints), sample_(best_sample(file, hints)) {
    if (sample_.score == 0) explain_absence(file, sample_, hints);
    const auto first = std::ranges::find_if(sample_.rows, &Row::is_data);
    above_ = {sample_.rows.begin(), first};
    data_ = {first, sample_.rows.end()};
    layout_ = {.separator = sample_.separator, .first_line = first->number};
    if (layout_.separator == blanks) rejoin_paths();
    if (hints_.has_ids) settle_ids();
    layout_.columns = data_.front().width;
    find_header();
    layout_.path_column = path_column();
    layout_.label_column = hints_.has_labels ? label_column() : layout_.path_column;
    layout_.has_extensions = has_image_extension(data_.front()[layout_.path_column]);
    include_flawed_rows();
  }

  Layout take() { return std::move(layout_); }

 private:
  config::Place place() const { return {file_.source(), data_.front().number}; }
  const Fields& examples() const { return layout_.header.empty() ? data_.front().fields : layout_.header; }

  void rejoin_paths() {
    const size_t first = start_of_paths(data_, hints_);
    for (Row& row : data_) {
      rejoin_path(row.fields, first, row.line);
      row.paths = paths_in(row.fields, hints_);
      row.width = row.fields.size();
    }
    for (Row& row : above_) {
      if (row.fields.front() == "#") row.fields.erase(row.fields.begin());
      row.width = row.fields.size();
    }
  }

  /// A label may be some image's id too, and an id's image may be missing. So the ids are the column that finds the
  /// most images, and the rows above the first that is found are samples if they have something like an id there.
  void settle_ids() {
    std::map<size_t, std::set<std::string_view>> found;
    for (const Row& row : data_) {
      for (const size_t column : row.paths) {
        if (!is_web_address(row[column])) found[column].insert(row[column]);
      }
    }
    std::vector<size_t> best;
    size_t most = 0;
    for (const auto& [column, ids] : found) {
      if (ids.size() > most) best.clear();
      most = std::max(most, ids.size());
      if (ids.size() == most) best.push_back(column);
    }
    if (best.empty()) return;
    const auto is_sample = [&](const Row& row) {
      const std::string_view id = row[best.front()];
      return row.fields.size() == data_.front().fields.size() && !row.is_comment() &&
             id.find_first_of("0123456789") != std::string_view::npos && id.find(' ') == std::string_view::npos &&
             path_headings(row.fields).empty() && label_headings(row.fields).empty();
    };
    while (!above_.empty() && is_sample(above_.back())) {
      data_ = {&above_.back(), data_.size() + 1};
      above_ = above_.first(above_.size() - 1);
    }
    data_.front().paths = best;
    layout_.first_line = data_.front().number;
  }

  /// A row with a familiar heading, or else the row above the data if it is as wide as they.
  void find_header() {
    const auto nearest = std::find_if_not(above_.rbegin(), above_.rend(), std::mem_fn(&Row::is_comment));
    for (auto row = above_.rbegin(); row != above_.rend(); ++row) {
      const Fields& names = row->fields;
      const auto named = [&](const ColumnChoice& choice) { return choice.named_in(names); };
      const bool chosen = named(hints_.path) || named(hints_.label) || std::ranges::any_of(hints_.selecting, named);
      const size_t familiar = path_headings(names).size() + label_headings(names).size();
      // A title such as "Product photos" is no header, though blanks make it look like one.
      const bool fits = layout_.separator != blanks
                            ? row == above_.rbegin() || row == nearest || familiar > 1
                            : names.size() == layout_.columns && (familiar > 1 || names.size() > 2);
      if (names.size() < 2 || (!chosen && (familiar == 0 || !fits))) continue;
      layout_.header = names;
      layout_.columns = row->width;
      layout_.first_line = row->number + 1;
      return;
    }
    for (const auto& row : {nearest, above_.rbegin()}) {
      if (row == above_.rend() || row->fields.size() < 2 || row->width != layout_.columns) continue;
      layout_.header = row->fields;
      return;
    }
  }

  size_t path_column() const {
    if (hints_.path.name) return hints_.path.find(layout_.header, layout_.columns);
    std::vector<size_t> paths = data_.front().paths;
    if (hints_.has_ids && paths.size() > 1) {
      for (const size_t column : label_headings(layout_.header)) std::erase(paths, column);
      if (hints_.label.name) std::erase(paths, hints_.label.find(layout_.header, layout_.columns));
    }
    place().require(!paths.empty(), "cannot tell where the path is. Put it in quotes, or set {}.path_column.",
                    hints_.key);
    if (paths.size() == 1) return paths.front();
    std::vector<size_t> headed = path_headings(layout_.header);
    std::erase_if(headed, [&](size_t column) { return std::ranges::count(paths, column) == 0; });
    place().require(headed.size() == 1, "several columns hold paths: {}. Set {}.path_column to one of them.",
                    list_columns(paths, examples()), hints_.key);
    return headed.front();
  }

  size_t label_column() const {
    if (hints_.label.name) {
      const size_t column = hints_.label.find(layout_.header, layout_.columns);
      hints_.label.place.require(column != layout_.path_column, "is {}, but that column holds the paths", column + 1);
      return column;
    }
    std::vector<size_t> candidates = label_headings(layout_.header);
    std::erase(candidates, layout_.path_column);
    const ColumnChoice landmarks{"landmark_id"};
    if (candidates.empty() && hints_.has_ids && landmarks.named_in(layout_.header)) {
      candidates = {landmarks.find(layout_.header, layout_.columns)};
    }
    if (candidates.empty()) candidates = other_filled_columns();
    if (candidates.size() > 1 && candidates.front() == 0 && first_column_numbers_rows()) std::erase(candidates, 0);
    for (const size_t column : columns_of_other_use()) {
      if (candidates.size() > 1) std::erase(candidates, column);
    }
    place().require(!candidates.empty(), "{} has no label beside its path", excerpt(data_.front().line));
    return only_label_column(candidates, examples(), place(), hints_.key);
  }

  /// Those that choose rows, or could, and those of web addresses.
  std::vector<size_t> columns_of_other_use() const {
    std::vector<size_t> columns = split_headings(layout_.header);
    for (const ColumnChoice& choice : hints_.selecting) columns.push_back(choice.find(layout_.header, layout_.columns));
    for (size_t column = 0; column < layout_.columns; ++column) {
      const auto has_address = [&](const Row& row) { return row.is_data() && is_web_address(row[column]); };
      if (std::ranges::any_of(data_, has_address)) columns.insert(columns.begin(), column);
    }
    return columns;
  }

  std::vector<size_t> other_filled_columns() const {
    std::vector<size_t> filled;
    for (size_t column = 0; column < layout_.columns; ++column) {
      const bool used = std::ranges::any_of(data_, [&](const Row& row) { return !row[column].empty(); });
      if (used && column != layout_.path_column) filled.push_back(column);
    }
    return filled;
  }

  /// They count up; or they are shuffled, and pandas has left their heading empty or im2rec has written the list.
  bool first_column_numbers_rows() const {
    std::set<int64_t> numbers;
    bool counts_up = data_.size() > 2;
    for (const Row& row : data_) {
      if (!row.is_data()) continue;
      const int64_t number = to_integer(row[0]).value_or(-1);
      counts_up = counts_up && (numbers.empty() || number - 1 == *numbers.rbegin());
      if (number < 0 || !numbers.insert(number).second) return false;
    }
    const bool im2rec = layout_.separator == '\t' && layout_.columns == 3 && layout_.path_column == 2 &&
                        layout_.header.empty() && lowercase(file_.source()).ends_with(".lst");
    const bool unheaded = !layout_.header.empty() && layout_.header.front().empty();
    return label_headings(layout_.header).empty() &&
           (counts_up || unheaded || im2rec || label_in(data_.front()[1]) != data_.front()[1]);
  }

  /// A row above the first path may be a sample with a flaw, and is then left for the reader of rows to refuse.
  void include_flawed_rows() {
    for (auto row = above_.rbegin(); row != above_.rend() && row->number < layout_.first_line; ++row) {
      const std::string_view label = (*row)[layout_.label_column];
      const auto same_label = [&](const Row& other) { return other.is_data() && other[layout_.label_column] == label; };
      const bool flawed = !row->paths.empty() || (!label.empty() && std::ranges::any_of(data_, same_label));
      const bool numbered_heading = layout_.has_extensions && is_numeral((*row)[layout_.path_column]);  // pandas again
      if (!flawed || numbered_heading || row->line.starts_with('#')) break;
      layout_.first_line = row->number;
      if (row->fields == layout_.header) layout_.header.clear();
    }
  }

  const TextFile& file_;
  const Hints& hints_;
  Sample sample_;
  std::span<Row> above_;
  std::span<Row> data_;  ///< From the first row with a path and something else.
  Layout layout_;
};

}  // namespace

bool names_files(const TextFile& file, const Hints& hints) {
  return std::ranges::any_of(best_sample(file, hints).rows, &Row::names_a_file);
}

Layout find_layout(const TextFile& file, const Hints& hints) {
  require<InputError>(
      !file.content().starts_with("landmark_id,images"),
      "{}: it has all of a class's images in one row, which is not supported. A list has a row for each image.",
      file.source());
  Layout layout = Inference(file, hints).take();
  if (hints.has_labels && (layout.columns > 2 || layout.first_line > 2)) {
    log_info("{}: paths are in column {} and labels in column {}, from line {} on", file.source(),
             layout.path_column + 1, layout.label_column + 1, layout.first_line);
  }
  return layout;
}

void rejoin_path(Fields& fields, size_t first, std::string_view line) {
  if (first >= fields.size()) return;
  const auto begin = fields.begin() + static_cast<int64_t>(first);
  const auto last = std::find_if(begin, fields.end(), has_image_extension);
  if (last == begin || last == fields.end()) return;
  size_t start = 0;  // the path is cut from the line, which keeps the blanks inside it as they were
  size_t end = 0;
  for (auto field = fields.begin(); field <= last; ++field) {
    const size_t at = line.find(*field, end);
    if (at == std::string_view::npos) return;
    if (field == begin) start = at;
    end = at + field->size();
  }
  *begin = line.substr(start, end - start);
  fields.erase(begin + 1, last + 1);
}

}  // namespace tessera::list
