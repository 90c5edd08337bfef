#include <algorithm>
#include <charconv>

#include <tessera/core/error.h>
#include <tessera/train/files/unicode.h>
#include <tessera/train/files/words.h>

namespace tessera {

std::string_view trimmed(std::string_view words) {
  constexpr std::string_view no_break = "\u00A0";
  const auto blank = [](char letter) -> size_t { return letter == ' ' || letter == '\t' ? 1 : 0; };
  for (size_t length = 1; length > 0 && !words.empty(); words.remove_prefix(length)) {
    length = words.starts_with(no_break) ? no_break.size() : blank(words.front());
  }
  for (size_t length = 1; length > 0 && !words.empty(); words.remove_suffix(length)) {
    length = words.ends_with(no_break) ? no_break.size() : blank(words.back());
  }
  return words;
}

std::string excerpt(std::string_view words) {
  constexpr size_t longest = 200;
  std::string shown(words.substr(0, valid_utf8_prefix(words.substr(0, longest))));
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' '; }, '?');
  return text("'{}{}'", shown, shown.size() < words.size() ? "..." : "");
}

bool is_numeral(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](char letter) { return '0' <= letter && letter <= '9'; });
}

std::optional<int64_t> to_integer(std::string_view word) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size()) return std::nullopt;
  return value;
}

}  // namespace tessera
