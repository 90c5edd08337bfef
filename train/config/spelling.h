#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tessera::config {

/// The candidate that `word` is most likely a slip for; empty if none is close.
std::string closest(std::string_view word, std::span<const std::string> candidates);

/// "a, b, c".
std::string join(std::span<const std::string> words);

}  // namespace tessera::config
