#pragma once

#include <string>
#include <string_view>

namespace tessera {

/// A name as a field of CSV (RFC 4180) that neither a terminal nor a spreadsheet acts on: control characters are
/// spelled out, and what would start a formula gets an apostrophe before it.
std::string csv_field(std::string_view name);

}  // namespace tessera
