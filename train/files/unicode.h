// Text in other encodings than UTF-8, and the two ways to spell an accent.
#pragma once

#include <string>
#include <string_view>

namespace tessera {

/// How many bytes at the start of `bytes` are well-formed UTF-8.
size_t valid_utf8_prefix(std::string_view bytes);

bool is_ascii(std::string_view bytes);

struct Converted {
  std::string utf8;  ///< Of all that precedes the first fault.
  bool complete;
};

/// `encoding` is a name that iconv knows. Throws `InputError` for another.
Converted to_utf8(std::string_view bytes, const std::string& encoding);

/// With each accent joined to its letter (NFC), as keyboards type it; or apart from it (NFD), as macOS stores names.
/// Both change nothing if the bytes are not UTF-8, or the build has no utf8proc.
std::string with_joined_accents(std::string_view utf8);
std::string with_split_accents(std::string_view utf8);

/// What texts that look alike share: it has no capitals and, with utf8proc, no full-width or invisible characters.
std::string look_of(std::string_view utf8);

/// With A to Z made small.
std::string lowercase(std::string_view word);

}  // namespace tessera
