// Small pieces of text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tessera {

/// Without the spaces, tabs and no-break spaces at either end.
std::string_view trimmed(std::string_view input);

/// In quotes for a message: cut if it is long, and with "?" for each control character.
std::string excerpt(std::string_view input);

/// Whether `word` is nothing but digits.
bool is_numeral(std::string_view word);

/// All of `word` as a decimal integer, or nothing.
std::optional<int64_t> to_integer(std::string_view word);

}  // namespace tessera
