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
std::string to_nfc(std::string_view utf8);
std::string to_nfd(std::string_view utf8);

/// The NFKC case fold, for finding labels that differ only in spelling. Without utf8proc it only makes A to Z small.
std::string fold_case_nfkc(std::string_view utf8);

/// With A to Z made small.
std::string lowercase(std::string_view word);

}  // namespace tessera
