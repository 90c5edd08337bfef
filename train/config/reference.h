#pragma once

#include <string>

#include <tessera/train/config/section.h>

namespace tessera::config {

/// Markdown with a table of keys for `root`, for each section below it, and for each type of those. The defaults are
/// the values that the members hold.
std::string reference_tables(const Section& root);

}  // namespace tessera::config
