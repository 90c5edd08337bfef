#pragma once

#include <filesystem>
#include <span>
#include <string>

#include <tessera/train/config/node.h>

namespace tessera::config {

/// Lays `over` on `under`. Sections merge key by key, and anything else replaces what it lies over. So does a section
/// that names another `type`, since the old keys were meant for the old type, and one that was laid over a null.
void merge(Node& under, Node over);

/// Overrides such as "optimizer.lr=0.05", merged into one tree.
Node parse_overrides(std::span<const std::string> overrides);

/// The YAML file `path`, laid over its `base:` file, with `overrides` laid over that, and each `${env:NAME}` replaced.
Node load(const std::filesystem::path& path, std::span<const std::string> overrides = {});
/// The same with overrides that are parsed already.
Node load_changed(const std::filesystem::path& path, Node changes);

/// `node` with `${byte:e9}` and the like for whatever `load` would not read back from a YAML file as it is.
Node with_bytes_spelled(Node node);

}  // namespace tessera::config
