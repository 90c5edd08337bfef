#include <bit>
#include <cstdint>

#include <tessera/core/error.h>
#include <tessera/core/escape.h>

namespace tessera {
namespace {

bool is_control(char32_t code) {
  return code < 0x20 || (0x7F <= code && code <= 0x9F) || (0x2028 <= code && code <= 0x202E) ||
         (0x2066 <= code && code <= 0x2069);
}

/// The bytes of the character that `words` begins with; 0 if it is a control or malformed.
size_t harmless_length(std::string_view words) {
  const auto lead = static_cast<uint8_t>(words.front());
  const size_t length = std::countl_one(lead);
  if (length == 0) return is_control(lead) ? 0 : 1;
  if (length == 1 || length > 4 || length > words.size()) return 0;
  char32_t code = lead & 0x7F >> length;
  for (const char byte : words.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr char32_t lowest[] = {0x80, 0x800, 0x10000};
  const bool well_formed = lowest[length - 2] <= code && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  return well_formed && !is_control(code) ? length : 0;
}

}  // namespace

std::string escape_controls(std::string_view words, std::string_view kept) {
  std::string escaped;
  while (!words.empty()) {
    const size_t length = kept.find(words.front()) != std::string_view::npos ? 1 : harmless_length(words);
    escaped +=
        length > 0 ? std::string(words.substr(0, length)) : text("\\x{:02x}", static_cast<uint8_t>(words.front()));
    words.remove_prefix(length > 0 ? length : 1);
  }
  return escaped;
}

}  // namespace tessera
