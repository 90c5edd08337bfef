#pragma once

#include <string>

#include <tessera/train/config/node.h>

namespace tessera::config {

/// How deep sections and lists may nest.
inline constexpr int max_nesting = 32;

/// The one document in `bytes`, in any encoding that `TextFile` tells. The root gets the place `origin`,
/// and the other nodes extend its key; they count lines unless it has a key. Any fault is an `InputError`.
Node parse_yaml(std::string bytes, const Place& origin);

/// Sections as indented blocks, and lists on one line.
std::string to_yaml(const Node& node);

}  // namespace tessera::config
