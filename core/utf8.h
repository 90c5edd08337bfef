#pragma once

#include <string_view>

namespace tessera {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  ///< 0 if it is not well-formed UTF-8.
};

/// The one that `input`, which is not empty, begins with.
Character first_character(std::string_view input);

}  // namespace tessera
