// What a program does with a whole config, such as `RunConfig::resolved`.
#pragma once

#include <filesystem>
#include <map>

#include <tessera/train/config/node.h>

namespace tessera {

/// Writes `config.yaml` in `folder`, which is created if need be. A crash leaves the old file or the new one.
void dump_config(const config::Node& config, const std::filesystem::path& folder);
/// Whether `folder` has a `config.yaml` that `dump_config` wrote.
bool has_dumped_config(const std::filesystem::path& folder);

struct OptionPick {
  std::string name;     ///< What to call it in the result.
  std::string section;  ///< Such as "data.train"; empty for the top level.
  std::string key;
};

/// Those of the listed keys that have a value in `config`, by name.
std::map<std::string, config::Node> pick_options(const config::Node& config, const std::vector<OptionPick>& picks);

}  // namespace tessera
