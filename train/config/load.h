#pragma once

#include <filesystem>
#include <span>
#include <string>

#include <tessera/train/config/node.h>

namespace tessera::config {

/// The YAML file `path`, laid over its `base:` file, with `overrides` such as "optimizer.lr=0.05" laid over that, and
/// each `${env:NAME}` replaced.
///
/// Sections merge key by key, and anything else replaces what it lies over. So does a section that names another
/// `type`, since the old keys were meant for the old type.
Node load(const std::filesystem::path& path, std::span<const std::string> overrides = {});

/// The overrides alone, as one tree.
Node parse_overrides(std::span<const std::string> overrides);

}  // namespace tessera::config
