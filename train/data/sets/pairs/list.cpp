#include <algorithm>
#include <climits>
#include <unordered_map>

#include <tessera/train/config/spelling.h>
#include <tessera/train/data/sets/list/columns.h>
#include <tessera/train/data/sets/pairs/formats.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/refusals.h>
#include <tessera/train/files/rows.h>

namespace tessera {
namespace {

using list::Fields;
using list::to_flag;

struct NamedPair {
  std::string first;
  std::string second;
  bool same;
  bool lfw;
};

std::vector<size_t> image_columns(const Fields& fields) {
  std::vector<size_t> columns;
  for (size_t column = 0; column < fields.size(); ++column) {
    if (list::has_image_extension(fields[column])) columns.push_back(column);
  }
  return columns;
}

/// Of "name i j" or "name i name j". Notes may follow, unless the names are numbers too.
std::optional<NamedPair> to_lfw_pair(const Fields& fields, const ImageExists& exists) {
  if (!to_integer(fields[1]) || !image_columns(fields).empty()) return std::nullopt;
  const auto path = [&](size_t name, size_t number) {
    return text("{0}/{0}_{1:04}.jpg", fields[name], to_integer(fields[number]).value_or(0));
  };
  const bool may_be_same = to_integer(fields[2]) && (fields.size() == 3 || !is_numeral(fields[0]));
  const bool may_differ = fields.size() > 3 && to_integer(fields[3]) && (fields.size() == 4 || !is_numeral(fields[0]));
  if (may_differ && (!may_be_same || exists(path(2, 3)))) return NamedPair{path(0, 1), path(2, 3), false, true};
  return may_be_same ? std::optional(NamedPair{path(0, 1), path(0, 2), true, true}) : std::nullopt;
}

/// Of a row in LFW's form, or of two paths and a flag. Notes may follow those.
std::optional<NamedPair> to_pair(const Fields& fields, const ImageExists& exists) {
  if (fields.size() < 3 || std::count(fields.begin(), fields.begin() + 3, "") > 0) return std::nullopt;
  if (std::optional<NamedPair> pair = to_lfw_pair(fields, exists)) return pair;
  for (const auto& [flag, path] : {std::pair(2, 0), {0, 1}}) {
    const bool has_images = list::has_image_extension(fields[path]) && list::has_image_extension(fields[path + 1]);
    // "same", "y" and "no" also head columns.
    const bool is_plain = is_numeral(fields[flag].substr(0, 1)) || lowercase(fields[flag]) == "true" ||
                          lowercase(fields[flag]) == "false";
    const std::optional<bool> same = to_flag(fields[flag]);
    if (same && (has_images || (is_plain && fields.size() == 3)))
      return NamedPair{fields[path], fields[path + 1], *same, false};
  }
  return std::nullopt;
}

/// A row that has one image of a pair.
struct HalfPair {
  std::string path;
  int64_t flag;  ///< 0 for two people. For the same, CALFW has the number of the fold in place of 1.
};

std::optional<HalfPair> to_half(const Fields& fields) {
  const std::vector<size_t> images = image_columns(fields);
  if (fields.size() < 2 || images.size() != 1 || images.front() > 1) return std::nullopt;
  const bool is_numbered = images.front() == 1 && fields.size() > 2;  // as pandas numbers rows
  if (is_numbered && !is_numeral(fields[0])) return std::nullopt;
  const std::string& path = fields[images.front()];
  const std::string& flag = fields[is_numbered ? 2 : 1 - images.front()];
  if (const std::optional<bool> same = to_flag(flag)) return HalfPair{path, *same ? 1 : 0};
  const int64_t fold = to_integer(list::without_zero_decimals(flag)).value_or(0);
  return 1 <= fold && fold <= verification_folds ? std::optional(HalfPair{path, fold}) : std::nullopt;
}

/// Two images, with a flag between them or more than a flag beside them. Where blanks separate, a word before an image
/// may be part of its path.
bool is_table_row(const Fields& fields, char separator) {
  const std::vector<size_t> images = image_columns(fields);
  if (images.size() != 2 || (fields.size() <= 3 && images[1] - images[0] == 1)) return false;
  return separator != blanks ||
         std::all_of(fields.begin(), fields.begin() + static_cast<int64_t>(images[1]), [](const std::string& field) {
           return list::has_image_extension(field) || is_numeral(field) || to_flag(field);
         });
}

/// A file's name may begin with '#' too.
bool is_comment(const RowReader& row, const ImageExists& exists) {
  const std::string_view line = trimmed(row.line());
  const std::string& first = row.fields().front();
  return line.starts_with("# ") || (line.starts_with('#') && !(list::has_image_extension(first) && exists(first)));
}

/// How a file is laid out, as its first pair shows. Where that can be read in several ways, the least counts.
struct PairLayout {
  enum class Form { plain, table, two_lines };

  int first_line = INT_MAX;
  Form form = Form::plain;
  char separator = blanks;
};

std::optional<PairLayout::Form> form_of(const Fields& fields, char separator, const ImageExists& exists) {
  using enum PairLayout::Form;
  if (is_table_row(fields, separator)) return table;
  const std::optional<NamedPair> pair = to_pair(fields, exists);
  if (to_half(fields) && !(pair && exists(pair->first) && exists(pair->second))) return two_lines;
  return pair ? std::optional(plain) : std::nullopt;
}

PairLayout layout_of(const TextFile& file, const ImageExists& exists) {
  constexpr int rows_to_try = 50;
  PairLayout best;
  for (const char separator : {'\t', ',', ';', blanks, '|'}) {
    try {
      int tried = 0;
      for (RowReader row(file, separator); tried < rows_to_try && row.next() && row.number() <= best.first_line;) {
        if (is_comment(row, exists)) continue;
        ++tried;
        const std::optional<PairLayout::Form> form = form_of(row.fields(), separator, exists);
        if (form && (row.number() < best.first_line || *form < best.form)) best = {row.number(), *form, separator};
      }
    } catch (const InputError&) {
      continue;  // quotes that make no sense with this one
    }
  }
  return best;
}

/// The pairs that LFW's first line, `folds pairs_per_fold` or just `pairs`, promises: so many of each kind.
std::optional<int64_t> promised_pairs(const Fields& fields) {
  if (fields.size() > 2) return std::nullopt;
  int64_t pairs = 2;
  for (const std::string& field : fields) {
    const std::optional<int64_t> factor = to_integer(field);
    if (!factor || *factor < 0 || *factor > 1'000'000'000) return std::nullopt;
    pairs *= *factor;
  }
  return pairs;
}

/// A title or the names of columns, as opposed to a faulty pair, which has a number or the name of an image.
bool is_heading(const Fields& fields) {
  return image_columns(fields).empty() && (fields.size() < 2 || !to_integer(fields[1]));
}

std::string fault_in(const Fields& fields) {
  const bool begins_with_paths = fields.size() > 2 && image_columns(fields) == std::vector<size_t>{0, 1};
  if (fields.size() > 3 && !begins_with_paths)
    return text("{} fields. Put a path with spaces in quotes.", fields.size());
  if (fields.size() < 3 || std::count(fields.begin(), fields.begin() + 3, "") > 0) {
    return "a field missing in " + excerpt(config::join(fields));
  }
  const bool flag_is_first = image_columns(fields) == std::vector<size_t>{1, 2};
  return text("{} in place of 0 or 1", excerpt(fields[flag_is_first ? 0 : 2]));
}

/// Spreads both kinds evenly and keeps the order of each, so that the nth fold has the nth tenth of either.
void deal_evenly(std::vector<ImagePair>& pairs) {
  const int64_t count = std::ssize(pairs);
  const int64_t leading = std::ranges::count(pairs, pairs.front().same, &ImagePair::same);
  std::vector<ImagePair> dealt;
  for (int64_t place = 0, taken = 0; place < count; ++place) {
    const bool is_behind = taken * count < (place + 1) * leading;
    dealt.push_back(is_behind ? pairs[taken++] : pairs[leading + place - taken]);
  }
  pairs = std::move(dealt);
}

class PairReader {
 public:
  PairReader(const TextFile& file, const ImageExists& exists)
      : exists_(exists), layout_(layout_of(file, exists)), row_(file, layout_.separator) {
    const config::Place whole{file.source()};
    const std::string_view form = layout_.first_line == INT_MAX ? known_form(file.content()) : "";
    whole.require(form.empty(), "it is {}, which is not supported. A list of pairs has lines of 'path path 0|1'.",
                  form);
    if (layout_.form == PairLayout::Form::plain) read_plain();
    if (layout_.form == PairLayout::Form::table) read_table();
    if (layout_.form == PairLayout::Form::two_lines) read_two_lines();
    whole.require(!list_.pairs.empty(),
                  "it has no lines of 'path path 0|1', or of LFW's 'name i j' and 'name i name j'");
    whole.require(!list_.lfw || promised_.value_or(list_.pairs.size()) == std::ssize(list_.pairs),
                  "its first line promises {} pairs, but it has {}", promised_.value_or(0), list_.pairs.size());
  }

  PairList take() { return std::move(list_); }

 private:
  /// Moves to the next row that should hold a pair, or half of one.
  bool next() {
    while (row_.next()) {
      const Fields& fields = row_.fields();
      if (is_comment(row_, exists_)) {
        if (row_.number() < layout_.first_line) last_comment_ = fields;
        continue;
      }
      if (fields == header_) continue;  // joined lists repeat it
      if (row_.number() >= layout_.first_line || (layout_.first_line == INT_MAX && to_pair(fields, exists_)))
        return true;
      if (!promised_ && promised_pairs(fields)) {
        promised_ = promised_pairs(fields);
      } else if (is_heading(fields)) {
        header_ = fields;
      } else {
        return true;
      }
    }
    return false;
  }

  int64_t number_of(const std::string& path) {
    const auto [entry, fresh] = numbers_.try_emplace(path, std::ssize(list_.images));
    if (fresh) list_.images.push_back({path, row_.number()});
    return entry->second;
  }

  void read_plain() {
    while (next()) {
      const std::optional<NamedPair> pair = to_pair(row_.fields(), exists_);
      if (!pair && (list_.lfw || (promised_ && image_columns(row_.fields()).empty()))) {
        row_.place().fail("expected 'name i j' or 'name i name j', but found {}", excerpt(row_.line()));
      }
      if (!pair) row_.place().fail("expected 'path path 0|1', but found {}", fault_in(row_.fields()));
      layout_.first_line = std::min(layout_.first_line, row_.number());
      list_.pairs.push_back({number_of(pair->first), number_of(pair->second), pair->same});
      list_.lfw = list_.lfw || pair->lfw;
    }
  }

  void read_table() {
    struct Row {
      Fields fields;
      int line;
    };
    std::vector<Row> rows;
    while (next()) {
      const Fields& fields = row_.fields();
      const std::vector<size_t> images = image_columns(fields);
      if (images.size() != 2) row_.place().fail("expected the paths of two images, but found {}", excerpt(row_.line()));
      list_.pairs.push_back({number_of(fields[images[0]]), number_of(fields[images[1]])});
      rows.push_back({fields, row_.number()});
    }
    const auto flag_in = [](const Row& row, size_t column) {
      return column < row.fields.size() ? to_flag(row.fields[column]) : std::nullopt;
    };
    // A column of flags has both kinds, and hardly anything else: a slip in it is then blamed on its own line.
    std::vector<size_t> candidates;
    for (size_t column = 0; column < rows.front().fields.size(); ++column) {
      const auto count = [&](bool flag) {
        return std::ranges::count_if(rows, [&](const Row& row) { return flag_in(row, column) == flag; });
      };
      const int64_t same = count(true);
      const int64_t different = count(false);
      if (same > 0 && different > 0 && 4 * (same + different) >= 3 * std::ssize(rows)) candidates.push_back(column);
    }
    std::erase(last_comment_, "#");  // numpy.savetxt writes its header as a comment
    if (candidates.size() > 1 && header_.empty() && last_comment_.size() == rows.front().fields.size()) {
      header_ = last_comment_;
    }
    if (list::flag_headings(header_).size() == 1) candidates = list::flag_headings(header_);
    const config::Place whole{row_.place().source};
    whole.require(!candidates.empty(), "no column has both 1 for the same and 0 for different pairs");
    whole.require(candidates.size() == 1,
                  "several columns could say which pairs are the same: {}. Give just one the heading 'same'.",
                  list::list_columns(candidates, header_.empty() ? rows.front().fields : header_));
    for (size_t pair = 0; pair < rows.size(); ++pair) {
      const std::optional<bool> same = flag_in(rows[pair], candidates.front());
      if (!same)
        config::Place{whole.source, rows[pair].line}.fail("expected 0 or 1 in column {}", candidates.front() + 1);
      list_.pairs[pair].same = *same;
    }
  }

  /// The image of this row, and its flag.
  std::pair<int64_t, int64_t> read_half() {
    const std::optional<HalfPair> half = to_half(row_.fields());
    if (!half) row_.place().fail("expected 'path 0|1', two lines to a pair, but found {}", excerpt(row_.line()));
    return {number_of(half->path), half->flag};
  }

  void read_two_lines() {
    while (next()) {
      const config::Place place = row_.place();
      const auto [first, flag] = read_half();
      place.require(next(), "each pair takes two lines, but no line follows this one");
      const auto [second, other_flag] = read_half();
      place.require(flag == other_flag, "this line and line {} are a pair, but have the flags {} and {}", row_.number(),
                    flag, other_flag);
      list_.pairs.push_back({first, second, flag > 0});
    }
    if (is_sorted_by_kind(list_.pairs)) deal_evenly(list_.pairs);
  }

  const ImageExists& exists_;
  PairLayout layout_;
  RowReader row_;
  Fields header_;
  Fields last_comment_;  ///< Above the first pair.
  std::optional<int64_t> promised_;
  std::unordered_map<std::string, int64_t> numbers_;
  PairList list_;
};

}  // namespace

bool is_sorted_by_kind(std::span<const ImagePair> pairs) {
  return !pairs.empty() &&
         std::ranges::is_partitioned(pairs, [&](const ImagePair& pair) { return pair.same == pairs.front().same; });
}

PairList parse_pair_list(const TextFile& file, const ImageExists& exists) {
  return PairReader(file, exists ? exists : [](const std::string&) { return true; }).take();
}

}  // namespace tessera
