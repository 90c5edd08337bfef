#pragma once

#include <string>

#include <tessera/train/config/section.h>

namespace tessera::config {

/// Markdown with a table of keys for `root`, for each section below it, and for each type of those. The defaults are
/// the values that the members hold.
std::string reference_tables(const Section& root);

/// The rows of such a `page` in which all `terms` occur, in either case, under their headings. A row counts with its
/// key's whole path and its type. Throws `InputError` if there are none.
std::string filter_reference(const std::string& page, std::span<const std::string> terms);

}  // namespace tessera::config
