#pragma once

#include <tessera/train/commands/command.h>
#include <tessera/train/inference/source.h>

namespace tessera {

/// What every command on a saved run takes.
struct RunArguments {
  std::string path;
  std::string checkpoint;
  std::vector<std::string> overrides;

  SavedRunOptions options() const { return {parse_checkpoint_choice(checkpoint), overrides}; }
};

/// `RUN` and `--checkpoint`. The overrides come after a command's own positional arguments, so it binds them itself.
inline void describe(CommandLine& line, RunArguments& run) {
  line.positional("RUN", run.path, "A run folder, or a config with model.weights");
  line.option("--checkpoint", "best|last|N", run.checkpoint, "By default the best if there is one, else the last");
}

}  // namespace tessera
