#include <algorithm>
#include <numeric>
#include <optional>

#include <tessera/train/config/section.h>
#include <tessera/train/data/sets/labels.h>
#include <tessera/train/data/sets/sequences/text.h>
#include <tessera/train/data/sets/sequences/tokens.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/text_file.h>

namespace tessera {
namespace {

using Cells = std::vector<std::string>;

/// The field without the quotes that a spreadsheet puts around it. Quotes that are part of the text stay.
std::string unquoted(std::string_view field) {
  field = trimmed(field);
  if (field.size() < 2 || !field.starts_with('"') || !field.ends_with('"') || field[1] == ' ')
    return std::string(field);
  std::string inner;
  for (size_t at = 1; at + 1 < field.size(); ++at) {
    inner += field[at];
    if (field[at] != '"') continue;
    ++at;  // within quotes, a quote is written twice
    if (at + 1 == field.size() || field[at] != '"') return std::string(field);
  }
  return std::string(trimmed(inner));
}

/// A line is always one row: text often has a lone quote, which a reader of CSV would follow into the next lines.
Cells cells_of(std::string_view line) {
  Cells cells;
  for (size_t begin = 0, end = 0; begin <= line.size(); begin = end + 1) {
    end = std::min(line.find('\t', begin), line.size());
    cells.push_back(unquoted(line.substr(begin, end - begin)));
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

struct Columns {
  size_t tokens = 0;
  size_t label = 1;
  Cells header;

  size_t count() const { return std::max<size_t>(header.size(), 2); }
};

std::optional<Columns> as_header(const Cells& cells) {
  const auto column_named = [&](std::initializer_list<std::string_view> names) -> size_t {
    const auto has_name = [&](const std::string& cell) { return std::ranges::count(names, lowercase(cell)) > 0; };
    return std::ranges::find_if(cells, has_name) - cells.begin();
  };
  const Columns columns{column_named({"tokens", "text", "sequence", "sentence", "input", "words"}),
                        column_named({"label", "labels", "class", "target", "category", "output"}), cells};
  return std::max(columns.tokens, columns.label) < cells.size() ? std::optional(columns) : std::nullopt;
}

/// Moves `lines` past the header, if there is one. Only titles, which have a single cell, may come before it.
Columns read_header(LineReader& lines) {
  for (LineReader ahead = lines; ahead.next_filled();) {
    const Cells cells = cells_of(ahead.line());
    if (const std::optional<Columns> columns = as_header(cells)) {
      lines = ahead;
      return *columns;
    }
    if (std::ssize(cells) - std::ranges::count(cells, "") > 1) break;
  }
  return {};
}

void check_row(const LineReader& lines, const Cells& cells, const Columns& columns) {
  if (lines.line().find('\t') == std::string_view::npos) {
    lines.place().fail("needs tokens, a tab and a label, but has only {}", excerpt(trimmed(lines.line())));
  }
  if (cells.size() > columns.count()) {
    lines.place().fail(
        "has more than {} columns. Part the tokens by spaces, or name the columns in a header, with "
        "'text' and 'label' among them.",
        columns.count());
  }
  for (const size_t column : {columns.tokens, columns.label}) {
    if (column < cells.size() && !cells[column].empty()) continue;
    lines.place().fail("has no {} in column {}", column == columns.tokens ? "tokens" : "label", column + 1);
  }
}

class TextDataset final : public TokenDataset {
 public:
  TextDataset(const TextDatasetOptions& options, const DatasetContext& context) : source_(options.path.path.string()) {
    const TextFile file(
        options.path.path,
        {.named_at = options.path.place, .encoding = options.encoding, .encoding_key = context.key + ".encoding"});
    NameIndex names;
    LineReader lines(file);
    const Columns columns = read_header(lines);
    while (lines.next_filled()) {
      const Cells cells = cells_of(lines.line());
      if (cells.empty() || cells == columns.header) continue;  // files that were joined repeat it
      check_row(lines, cells, columns);
      const int64_t count = add_words(to_nfc(cells[columns.tokens]), names);
      if (count > options.max_tokens) {
        lines.place().fail(
            "has {} tokens, and every sample would be padded to that. Shorten it, or raise {}.max_tokens, which is {}.",
            count, context.key, options.max_tokens);
      }
      longest_ = std::max(longest_, count);
      labels_.add(cells[columns.label]);
    }
    options.path.place.require(size() > 0, "'{}' has no lines of tokens, a tab and a label", source_);
    labels_.finish(source_);
    make_vocabulary(names);
    labels_.add_to(fingerprint_);
    for (const std::string& name : vocabulary_) fingerprint_.add(name);
    for (const int32_t word : words_) fingerprint_.add(word);
    for (const int64_t start : starts_) fingerprint_.add(start);
  }

  std::string source() const override { return source_; }
  int64_t size() const override { return labels_.size(); }
  int64_t classes() const override { return labels_.classes(); }
  std::string class_name(int64_t label) const override { return labels_.class_name(label); }
  uint64_t fingerprint() const override { return fingerprint_.value(); }
  std::span<const std::string> vocabulary() const override { return vocabulary_; }
  int64_t longest() const override { return longest_; }
  int64_t label(int64_t index) const override { return labels_[index]; }
  SampleOrigin origin(int64_t index) const override { return {source_, index}; }

  std::vector<int64_t> words(int64_t index) const override {
    return {words_.begin() + starts_[index], words_.begin() + starts_[index + 1]};
  }

 private:
  /// Returns how many there were. A no-break space parts them too.
  int64_t add_words(std::string_view rest, NameIndex& names) {
    const int64_t first = std::ssize(words_);
    for (; !rest.empty(); rest = trimmed(rest)) {
      std::string_view word = rest.substr(0, rest.find(' '));
      word = word.substr(0, word.find("\u00A0"));
      words_.push_back(names.number_of(word));
      rest.remove_prefix(word.size());
    }
    starts_.push_back(std::ssize(words_));
    return starts_.back() - first;
  }

  /// Renumbers the words in the order of their bytes, so that the order of the lines does not change the vocabulary.
  void make_vocabulary(const NameIndex& names) {
    std::vector<int32_t> order(names.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int32_t number) { return names[number]; });
    std::vector<int32_t> token_of(order.size());
    for (const int32_t number : order) {
      token_of[number] = static_cast<int32_t>(vocabulary_.size());
      vocabulary_.emplace_back(names[number]);
    }
    for (int32_t& word : words_) word = token_of[word];
  }

  std::string source_;
  std::vector<int32_t> words_;  ///< Of all samples, end to end.
  std::vector<int64_t> starts_{0};
  int64_t longest_ = 0;
  TextLabels labels_;
  std::vector<std::string> vocabulary_{special_tokens.begin(), special_tokens.end()};
  Fingerprint fingerprint_;
};

}  // namespace

void describe(config::Section& section, TextDatasetOptions& options) {
  section.key("path", options.path, "The file, with tokens, a tab and a label on each line.").required().operational();
  section.key("encoding", options.encoding, "Its encoding, such as `shift_jis`. By default it is told from the bytes.")
      .operational();
  section.key("max_tokens", options.max_tokens, "A line with more tokens is refused.").at_least(1).operational();
}

DatasetPointer open_text(const TextDatasetOptions& options, const DatasetContext& context) {
  return std::make_shared<TextDataset>(options, context);
}

}  // namespace tessera
