#pragma once

#include <cstdlib>
#include <filesystem>
#include <utility>

namespace tessera {

/// For what is slow to find out, but may be lost: $TESSERA_CACHE_DIR, or else $XDG_CACHE_HOME/tessera or
/// ~/.cache/tessera. It may not exist yet, and is empty if none of those variables is set.
inline std::filesystem::path cache_folder() {
  const std::pair<const char*, const char*> places[] = {
      {"TESSERA_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "tessera"}, {"HOME", ".cache/tessera"}};
  for (const auto& [variable, below] : places) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != 0) return std::filesystem::path(value) / below;
  }
  return {};
}

}  // namespace tessera
