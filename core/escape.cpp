#include <cstdint>

#include <tessera/core/error.h>
#include <tessera/core/escape.h>
#include <tessera/core/utf8.h>

namespace tessera {
namespace {

bool is_control(char32_t code) {
  return code < 0x20 || (0x7F <= code && code <= 0x9F) || (0x2028 <= code && code <= 0x202E) ||
         (0x2066 <= code && code <= 0x2069);
}

/// The bytes of the character that `input` begins with; 0 if it is a control or malformed.
size_t harmless_length(std::string_view input) {
  const auto [code, bytes] = first_character(input);
  return is_control(code) ? 0 : bytes;
}

}  // namespace

std::string escape_controls(std::string_view input, std::string_view kept) {
  std::string escaped;
  while (!input.empty()) {
    const size_t length = kept.find(input.front()) != std::string_view::npos ? 1 : harmless_length(input);
    escaped +=
        length > 0 ? std::string(input.substr(0, length)) : text("\\x{:02x}", static_cast<uint8_t>(input.front()));
    input.remove_prefix(length > 0 ? length : 1);
  }
  return escaped;
}

}  // namespace tessera
