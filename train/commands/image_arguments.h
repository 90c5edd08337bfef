#pragma once

#include <tessera/train/commands/run_arguments.h>
#include <tessera/train/data/list/list.h>
#include <tessera/train/inference/embed_files.h>

namespace tessera {

/// What the commands that run a saved network on images take.
struct ImageArguments {
  RunArguments run;
  std::vector<std::string> words;  ///< Inputs and overrides, mixed.
  bool flip = false;

  /// The words that are not overrides. One of the form `key=value` is an input only if there is such a file.
  std::vector<std::string> inputs() const;
  /// The image files that those stand for.
  std::vector<ImageFile> files() const;
  /// From overrides such as `list.root=photos`, which hold for every list that is named.
  ListOptions list_options() const;
  /// From the others. Throws `InputError` in a job of several ranks.
  SavedRunOptions run_options() const;
};

void describe(CommandLine& line, ImageArguments& arguments);

}  // namespace tessera
