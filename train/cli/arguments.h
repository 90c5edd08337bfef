#pragma once

#include <tessera/train/cli/command.h>
#include <tessera/train/data/sets/list/list.h>
#include <tessera/train/inference/embed_files.h>
#include <tessera/train/inference/source.h>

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

/// What every command on a saved run takes.
struct RunArguments {
  std::string path;
  std::string checkpoint;
  std::vector<std::string> overrides;

  SavedRunOptions options() const { return {parse_checkpoint_choice(checkpoint), overrides}; }
  /// For a `path` that is a file of embeddings.
  void require_no_checkpoint() const {
    require<InputError>(checkpoint.empty(), "--checkpoint is for a run folder, and not for saved embeddings");
  }
};

/// `RUN` and `--checkpoint`. The overrides come after a command's own positional arguments, so it binds them itself.
inline void describe(CommandLine& line, RunArguments& run) {
  line.positional("RUN", run.path, "A run folder, or a config with model.weights");
  line.option("--checkpoint", "best|last|N", run.checkpoint, "By default the best if there is one, else the last");
}

/// Throws `InputError` in a job of several ranks.
void require_one_process();

/// What the commands that run a saved network on images take.
struct ImageArguments {
  RunArguments run;
  std::vector<std::string> words;  ///< Inputs and overrides, mixed.
  bool flip = false;

  /// The words that are not overrides. One of the form `key=value` is an input only if there is such a file.
  std::vector<std::string> inputs() const;
  /// The image files that those stand for.
  std::vector<ImageFile> files() const;
  /// The same, with the labels of those lists that plainly have some.
  std::vector<ImageFile> labelled_files() const;
  /// From overrides such as `list.root=photos`, which hold for every list that is named.
  ListOptions list_options() const;
  /// From the others. Throws `InputError` in a job of several ranks.
  SavedRunOptions run_options() const;
};

void describe(CommandLine& line, ImageArguments& arguments);

}  // namespace tessera
