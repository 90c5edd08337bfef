#pragma once

#include <tessera/train/commands/command.h>

namespace tessera {

/// What every command on a config file takes.
struct ConfigArguments {
  std::string path;
  std::vector<std::string> overrides;
};

inline void describe(CommandLine& line, ConfigArguments& config) {
  line.positional("CONFIG", config.path, "A YAML file");
  line.overrides(config.overrides);
}

}  // namespace tessera
