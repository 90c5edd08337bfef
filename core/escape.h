#pragma once

#include <string>
#include <string_view>

namespace tessera {

/// `input` as UTF-8 that a terminal only shows. Control characters other than those `kept`, marks that reorder text,
/// and bytes that are not UTF-8 are spelled out, as in `\x1b`.
std::string escape_controls(std::string_view input, std::string_view kept = "");

}  // namespace tessera
