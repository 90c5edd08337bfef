#include <algorithm>

#include <tessera/train/commands/image_arguments.h>
#include <tessera/train/inference/inputs.h>
#include <tessera/train/ranks/together.h>

namespace tessera {
namespace {

bool is_override(const std::string& word) {
  std::error_code absent;
  const size_t equals = word.find('=');
  return equals != std::string::npos && word.find('/') > equals && !std::filesystem::exists(word, absent);
}

}  // namespace

std::vector<std::string> ImageArguments::inputs() const {
  std::vector<std::string> inputs = words;
  std::erase_if(inputs, is_override);
  require<InputError>(!inputs.empty(), "INPUT is required. --help shows the usage.");
  return inputs;
}

std::vector<ImageFile> ImageArguments::files() const {
  std::vector<ImageFile> files;
  for (const std::string& input : inputs()) std::ranges::move(image_files_of(input), std::back_inserter(files));
  return files;
}

SavedRunOptions ImageArguments::run_options() const {
  const Group world = Group::world();
  together(world,
           [&] { require<InputError>(world.size() == 1, "this command is one process: run it without mpirun"); });
  SavedRunOptions options = run.options();
  std::ranges::copy_if(words, std::back_inserter(options.overrides), is_override);
  return options;
}

void describe(CommandLine& line, ImageArguments& arguments) {
  describe(line, arguments.run);
  line.positional("INPUT", arguments.words, "Images, folders or lists of them, and config changes such as device=cpu",
                  CommandLine::Need::required);
  line.flag("--flip", arguments.flip, "Average the features of each image and its mirror image");
}

}  // namespace tessera
