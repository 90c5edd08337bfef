#include <algorithm>
#include <charconv>

#include <tessera/core/error.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/strings.h>

namespace tessera {

std::string_view trimmed(std::string_view input) {
  constexpr std::string_view no_break = "\u00A0";
  const auto blank = [](char letter) -> size_t { return letter == ' ' || letter == '\t' ? 1 : 0; };
  for (size_t length = 1; length > 0 && !input.empty(); input.remove_prefix(length)) {
    length = input.starts_with(no_break) ? no_break.size() : blank(input.front());
  }
  for (size_t length = 1; length > 0 && !input.empty(); input.remove_suffix(length)) {
    length = input.ends_with(no_break) ? no_break.size() : blank(input.back());
  }
  return input;
}

std::string excerpt(std::string_view input) {
  constexpr size_t longest = 200;
  std::string shown(input.substr(0, valid_utf8_prefix(input.substr(0, longest))));
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' '; }, '?');
  return text("'{}{}'", shown, shown.size() < input.size() ? "..." : "");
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
