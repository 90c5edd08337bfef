#include <algorithm>
#include <cctype>
#include <unordered_map>

#include <tessera/train/config/section.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/files/text_file.h>
#include <tessera/train/tasks/sequence/text.h>
#include <tessera/train/tasks/sequence/tokens.h>

namespace tessera {
namespace {

/// A column of names, held as numbers.
class Names {
 public:
  void add(std::string_view name) {
    numbers_.push_back(met_.try_emplace(std::string(name), met_.size()).first->second);
  }

  /// Ends the adding. Renumbers the names in the order of their bytes, and returns them so.
  std::vector<std::string> sort() {
    std::vector<std::string> names;
    names.reserve(met_.size());
    for (const auto& [name, number] : met_) names.push_back(name);
    std::ranges::sort(names);
    std::vector<uint32_t> sorted(names.size());
    for (size_t place = 0; place < names.size(); ++place) sorted[met_[names[place]]] = place;
    for (uint32_t& number : numbers_) number = sorted[number];
    met_ = {};
    return names;
  }

  const std::vector<uint32_t>& numbers() const { return numbers_; }

 private:
  std::unordered_map<std::string, uint32_t> met_;
  std::vector<uint32_t> numbers_;
};

/// The field without the quotes that a spreadsheet puts around it. Quotes that are part of the text stay.
std::string unquoted(std::string_view field) {
  field = trimmed(field);
  if (field.size() < 2 || !field.starts_with('"') || !field.ends_with('"') || field[1] == ' ')
    return std::string(field);
  std::string inner;
  for (size_t at = 1; at + 1 < field.size(); ++at) {
    if (field[at] == '"' && (++at + 1 == field.size() || field[at] != '"')) return std::string(field);
    inner += field[at];
  }
  return std::string(trimmed(inner));
}

struct Fields {
  std::string tokens;
  std::string label;
};

Fields fields_of(const LineReader& lines) {
  const std::string_view line = lines.line();
  const size_t tab = line.find('\t');
  if (tab == std::string_view::npos) {
    lines.place().fail("needs tokens, a tab and a label, but has only {}", excerpt(trimmed(line)));
  }
  Fields fields{unquoted(line.substr(0, tab)), unquoted(line.substr(tab))};
  if (fields.label.find('\t') != std::string::npos) {
    lines.place().fail("has more than two columns. Part the tokens by spaces, and put one tab before the label.");
  }
  if (fields.tokens.empty() != fields.label.empty()) {
    lines.place().fail("has no {}", fields.tokens.empty() ? "tokens before its tab" : "label after its tab");
  }
  return fields;
}

bool is_one_of(std::string word, std::initializer_list<std::string_view> choices) {
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return std::ranges::find(choices, word) != choices.end();
}

bool is_header(const std::string& first, const std::string& second) {
  return is_one_of(first, {"tokens", "text", "sequence", "sentence", "input", "words"}) &&
         is_one_of(second, {"label", "labels", "class", "target", "category", "output"});
}

class TextDataset final : public TokenDataset {
 public:
  TextDataset(const TextDatasetOptions& options, const DatasetContext& context)
      : source_(options.path.path.string()), vocabulary_(special_tokens.begin(), special_tokens.end()) {
    const TextFile file(
        options.path.path,
        {.named_at = options.path.place, .encoding = options.encoding, .encoding_key = context.key + ".encoding"});
    for (LineReader lines(file); lines.next_filled();) {
      const auto [tokens, label] = fields_of(lines);
      if (tokens.empty() || is_header(tokens, label)) continue;
      if (size() == 0 && is_header(label, tokens)) lines.place().fail("puts the label first. Swap the two columns.");
      const int64_t count = add_words(tokens);
      if (count > options.max_tokens) {
        lines.place().fail(
            "has {} tokens, and every sample would be padded to that. Shorten it, or raise {}.max_tokens, which is {}.",
            count, context.key, options.max_tokens);
      }
      longest_ = std::max(longest_, count);
      labels_.add(label);
    }
    options.path.place.require(size() > 0, "'{}' has no lines of tokens, a tab and a label", source_);
    for (std::string& word : words_.sort()) vocabulary_.push_back(std::move(word));
    class_names_ = labels_.sort();
    for (const auto* names : {&vocabulary_, &class_names_}) {
      for (const std::string& name : *names) fingerprint_.add(name);
    }
    for (const uint32_t word : words_.numbers()) fingerprint_.add(word);
    for (int64_t index = 0; index < size(); ++index) fingerprint_.add(starts_[index + 1]).add(label(index));
  }

  std::string source() const override { return source_; }
  int64_t size() const override { return std::ssize(labels_.numbers()); }
  int64_t classes() const override { return std::ssize(class_names_); }
  std::string class_name(int64_t label) const override { return class_names_[label]; }
  uint64_t fingerprint() const override { return fingerprint_.value(); }
  std::span<const std::string> vocabulary() const override { return vocabulary_; }
  int64_t longest() const override { return longest_; }
  int64_t label(int64_t index) const override { return labels_.numbers()[index]; }

  std::vector<int64_t> words(int64_t index) const override {
    std::vector<int64_t> tokens;
    for (int64_t at = starts_[index]; at < starts_[index + 1]; ++at)
      tokens.push_back(first_word + words_.numbers()[at]);
    return tokens;
  }

 private:
  /// Returns how many there were.
  int64_t add_words(std::string_view rest) {
    for (; !rest.empty(); rest = trimmed(rest)) {
      const size_t end = std::min(rest.find(' '), rest.size());
      words_.add(trimmed(rest.substr(0, end)));
      rest.remove_prefix(end);
    }
    starts_.push_back(std::ssize(words_.numbers()));
    return starts_.back() - starts_[starts_.size() - 2];
  }

  std::string source_;
  Names words_;  ///< Of all samples, end to end.
  Names labels_;
  std::vector<int64_t> starts_{0};
  int64_t longest_ = 0;
  std::vector<std::string> vocabulary_;
  std::vector<std::string> class_names_;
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
