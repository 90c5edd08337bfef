#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>

#include <iconv.h>
#if TESSERA_WITH_UTF8PROC
#include <utf8proc.h>
#endif

#include <tessera/core/error.h>
#include <tessera/core/utf8.h>
#include <tessera/train/files/charsets.h>

namespace tessera {
namespace {

enum class Form { joined, split, look };

std::string normalized(std::string_view utf8, [[maybe_unused]] Form form) {
#if TESSERA_WITH_UTF8PROC
  if (is_ascii(utf8)) return std::string(utf8);
  constexpr int look = UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE;
  const int options = form == Form::look ? look : form == Form::joined ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE;
  utf8proc_uint8_t* letters = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(utf8.data()), std::ssize(utf8),
                                             &letters, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(letters, std::free);
  if (size >= 0) return std::string(letters, letters + size);
#endif
  return std::string(utf8);
}

}  // namespace

size_t valid_utf8_prefix(std::string_view bytes) {
  size_t valid = 0;
  while (valid < bytes.size()) {
    const size_t length = (bytes[valid] & 0x80) == 0 ? 1 : first_character(bytes.substr(valid)).bytes;
    if (length == 0) break;
    valid += length;
  }
  return valid;
}

bool is_ascii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char byte) { return (byte & 0x80) == 0; });
}

Converted to_utf8(std::string_view bytes, const std::string& encoding) {
  iconv_t opened = ::iconv_open("UTF-8", encoding.c_str());
  require<InputError>(reinterpret_cast<intptr_t>(opened) != -1,
                      "the encoding '{}' is unknown. `iconv -l` lists the known ones.", encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, ::iconv_close);

  std::string utf8;
  char* from = const_cast<char*>(bytes.data());
  size_t left = bytes.size();
  for (bool piece_full = left > 0; piece_full;) {
    char piece[4096];
    char* to = piece;
    size_t room = sizeof piece;
    piece_full = ::iconv(opened, &from, &left, &to, &room) == SIZE_MAX && errno == E2BIG;
    if (!piece_full && left == 0) ::iconv(opened, nullptr, nullptr, &to, &room);  // it may hold a last letter back
    utf8.append(piece, to);
  }
  return {std::move(utf8), left == 0};
}

std::string to_nfc(std::string_view utf8) { return normalized(utf8, Form::joined); }
std::string to_nfd(std::string_view utf8) { return normalized(utf8, Form::split); }
std::string fold_case_nfkc(std::string_view utf8) { return lowercase(normalized(utf8, Form::look)); }

std::string lowercase(std::string_view word) {
  std::string lower(word);
  for (char& letter : lower) letter = 'A' <= letter && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

}  // namespace tessera
