// A sample's class, from the file that holds it. Nothing means that it has none, which −1 and JSON's null say.
// Faults are an `InputError` with the reason, to which the caller adds the place.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tessera::tar {

std::optional<std::string> label_in_text(std::string_view file);

/// `field` is a key of the top object, or a path such as "meta.identity".
std::optional<std::string> label_in_json(std::string_view file, const std::string& field);

}  // namespace tessera::tar
