#include <algorithm>
#include <cctype>
#include <numeric>
#include <span>

#include <tessera/train/data/sets/list/columns.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/strings.h>

namespace tessera::list {
namespace {

constexpr std::string_view usual_paths[] = {"path",    "paths",     "file",      "filename",  "filepath",
                                            "image",   "img",       "imagepath", "imagename", "imgpath",
                                            "imgname", "imagefile", "fname",     "photo",     "picture"};
constexpr std::string_view usual_ids[] = {"id", "imageid", "imgid"};
constexpr std::string_view usual_labels[] = {"label",    "labels",     "labelid", "labelname", "class",
                                             "classid",  "classname",  "target",  "category",  "categoryid",
                                             "identity", "identityid", "person",  "personid",  "pid",
                                             "subject",  "itemid",     "product", "productid", "sku"};
constexpr std::string_view usual_splits[] = {
    "split", "set",     "subset",       "partition", "evaluationstatus", "phase",
    "usage", "isquery", "isgallery",    "istrain",   "istraining",       "istrainingimage",
    "isval", "isvalid", "isvalidation", "istest",    "traintest",        "datasplit"};
constexpr std::string_view usual_flags[] = {"same", "issame", "match", "ismatch", "label", "target", "flag", "genuine"};

/// "Image Path", "image_path" and "# image-path" are one heading.
std::string plain_heading(std::string_view heading) {
  std::string plain = lowercase(to_nfc(heading));
  std::erase_if(plain, [](char letter) { return std::string_view(" _-#:").find(letter) != std::string_view::npos; });
  return plain;
}

std::vector<size_t> headed(const Fields& header, std::span<const std::string_view> headings) {
  std::vector<size_t> columns;
  for (size_t column = 0; column < header.size(); ++column) {
    if (std::ranges::count(headings, plain_heading(header[column])) > 0) columns.push_back(column);
  }
  return columns;
}

std::vector<size_t> headed(const Fields& header, const std::string& heading) {
  const std::string plain = plain_heading(heading);
  return headed(header, {{std::string_view(plain)}});
}

}  // namespace

std::optional<size_t> ColumnChoice::number() const {
  const std::optional<int64_t> number = name ? to_integer(*name) : std::nullopt;
  if (!number) return std::nullopt;
  place.require(*number >= 1, "is {}, but columns are counted from 1", *number);
  return *number - 1;
}

bool ColumnChoice::named_in(const Fields& row) const { return name && !number() && !headed(row, *name).empty(); }

size_t ColumnChoice::find(const Fields& header, size_t columns) const {
  if (const std::optional<size_t> index = number()) {
    place.require(*index < columns, "is {}, but the table has {} columns", *name, columns);
    return *index;
  }
  place.require(!header.empty(), "is '{}', but the table has no header. Give the column's number, from 1.", *name);
  const std::vector<size_t> found = headed(header, *name);
  place.require(found.size() <= 1, "is '{}', which heads several columns. Give the number of one.", *name);
  if (!found.empty()) return found.front();
  std::vector<size_t> all(header.size());
  std::iota(all.begin(), all.end(), 0);
  place.fail("is '{}', but the columns are {}", *name, list_columns(all, header));
}

std::vector<size_t> path_headings(const Fields& header) { return headed(header, usual_paths); }
std::vector<size_t> id_headings(const Fields& header) { return headed(header, usual_ids); }
std::vector<size_t> label_headings(const Fields& header) { return headed(header, usual_labels); }
std::vector<size_t> split_headings(const Fields& header) { return headed(header, usual_splits); }
std::vector<size_t> flag_headings(const Fields& header) { return headed(header, usual_flags); }

std::string list_columns(const std::vector<size_t>& columns, const Fields& row) {
  constexpr size_t most = 12;
  std::string listed;
  for (const size_t column : std::span(columns).first(std::min(columns.size(), most))) {
    listed +=
        text("{}{} ({})", listed.empty() ? "" : ", ", column + 1, excerpt(column < row.size() ? row[column] : ""));
  }
  return columns.size() > most ? listed + ", ..." : listed;
}

size_t only_label_column(const std::vector<size_t>& candidates, const Fields& row, const config::Place& place,
                         const std::string& key) {
  place.require(candidates.size() == 1, "several columns could hold the labels: {}. Set {}.label_column to one.",
                list_columns(candidates, row), key);
  return candidates.front();
}

bool has_image_extension(std::string_view name) {
  constexpr std::string_view extensions[] = {"jpg", "png", "jpeg", "webp", "bmp",  "pgm",  "ppm", "pnm",
                                             "jpe", "gif", "jfif", "tif",  "tiff", "heic", "avif"};
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos || name.size() - dot > 5) return false;
  return std::ranges::find(extensions, lowercase(name.substr(dot + 1))) != std::end(extensions);
}

std::string_view without_zero_decimals(std::string_view field) {
  const std::string_view whole = field.substr(0, field.find_first_of(".,eE"));
  if (whole.size() == field.size() || !to_integer(whole)) return field;
  // An exponent of zero may follow, as in the "1.000e+00" of numpy.savetxt. Without its sign, "7e0" may be an id.
  std::string_view rest = field.substr(whole.size());
  const auto drop_zeros = [&] { rest.remove_prefix(std::min(rest.find_first_not_of('0'), rest.size())); };
  for (const std::string_view mark : {".", ",", "e+", "E+"}) {
    if (!rest.starts_with(mark)) continue;
    rest.remove_prefix(mark.size());
    drop_zeros();
  }
  return rest.empty() ? whole : field;
}

bool is_web_address(std::string_view field) { return field.find("://") != std::string_view::npos; }

std::optional<bool> to_flag(std::string_view field) {
  constexpr std::pair<std::string_view, std::string_view> words[] = {{"1", "0"},
                                                                     {"true", "false"},
                                                                     {"yes", "no"},
                                                                     {"y", "n"},
                                                                     {"t", "f"},
                                                                     {"same", "different"},
                                                                     {"wahr", "falsch"},
                                                                     {"vrai", "faux"},
                                                                     {"verdadero", "falso"},
                                                                     {"verdadeiro", "falso"},
                                                                     {"vero", "falso"},
                                                                     {"waar", "onwaar"},
                                                                     {"prawda", "fałsz"},
                                                                     {"истина", "ложь"}};
  const std::string word = fold_case_nfkc(without_zero_decimals(label_in(field)));
  for (const auto& [yes, no] : words) {
    if (word == yes || word == no) return word == yes;
  }
  return std::nullopt;
}

std::string_view label_in(std::string_view field) {
  if (field.size() > 2 && field.starts_with("=\"") && field.ends_with('"')) return field.substr(2, field.size() - 3);
  constexpr std::string_view zeros = ".000000";
  const std::string_view whole = field.substr(0, field.size() - zeros.size());
  return field.ends_with(zeros) && is_numeral(whole) ? whole : field;
}

}  // namespace tessera::list
