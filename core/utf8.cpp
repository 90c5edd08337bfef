#include <bit>
#include <cstdint>

#include <tessera/core/utf8.h>

namespace tessera {

Character first_character(std::string_view input) {
  const auto lead = static_cast<uint8_t>(input.front());
  const size_t length = std::countl_one(lead);
  if (length == 0) return {lead, 1};
  if (length == 1 || length > 4 || length > input.size()) return {};
  char32_t code = lead & 0x7F >> length;
  for (const char byte : input.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return {};
    code = code << 6 | (byte & 0x3F);
  }
  constexpr char32_t lowest[] = {0x80, 0x800, 0x10000};
  const bool well_formed = lowest[length - 2] <= code && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  return well_formed ? Character{code, length} : Character{};
}

}  // namespace tessera
