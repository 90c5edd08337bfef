#include <algorithm>

#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/cli/arguments.h>
#include <tessera/train/config/load.h>
#include <tessera/train/config/section.h>
#include <tessera/train/inference/embed_files.h>

namespace tessera {
namespace {

bool is_override(const std::string& word) {
  std::error_code absent;
  const size_t equals = word.find('=');
  return equals != std::string::npos && word.find('/') > equals && !std::filesystem::exists(word, absent);
}

bool is_about_lists(const std::string& word) { return word.starts_with(text("{}.", list_key)) && is_override(word); }

/// A list that is embedded needs no labels, so what is wrong with them is an error only if a column was asked for.
std::vector<ImageFile> with_labels_if_any(const std::string& input, const ListOptions& list, bool one_of_several) {
  if (std::error_code absent; one_of_several && std::filesystem::is_directory(input, absent)) {
    std::vector<ImageFile> files = images_in_folder(input);
    for (ImageFile& file : files) file.class_name.clear();  // it may be a class itself, which the paths will tell
    return files;
  }
  try {
    return image_files_of(input, list, ListLabels::read);
  } catch (const InputError& fault) {
    if (list.label_column.name) throw;
    std::vector<ImageFile> files = image_files_of(input, list, ListLabels::ignored);
    log_info("No labels are recorded: {}", fault.what());
    return files;
  }
}

}  // namespace

void require_one_process() {
  const Group world = Group::world();
  run_collectively(
      world, [&] { require<InputError>(world.size() == 1, "this command is one process: run it without mpirun"); });
}

std::vector<std::string> ImageArguments::inputs() const {
  std::vector<std::string> inputs = words;
  std::erase_if(inputs, is_override);
  require<InputError>(!inputs.empty(), "INPUT is required. --help shows the usage.");
  return inputs;
}

std::vector<ImageFile> ImageArguments::files() const {
  std::vector<ImageFile> files;
  const ListOptions list = list_options();
  for (const std::string& input : inputs()) {
    std::ranges::move(image_files_of(input, list, ListLabels::ignored), std::back_inserter(files));
  }
  return files;
}

std::vector<ImageFile> ImageArguments::labelled_files() const {
  std::vector<ImageFile> files;
  const ListOptions list = list_options();
  const std::vector<std::string> all = inputs();
  for (const std::string& input : all) {
    std::ranges::move(with_labels_if_any(input, list, all.size() > 1), std::back_inserter(files));
  }
  return files;
}

ListOptions ImageArguments::list_options() const {
  std::vector<std::string> overrides;
  std::ranges::copy_if(words, std::back_inserter(overrides), is_about_lists);
  ListOptions options;
  config::Section section;
  describe_reading(section, options);
  if (!overrides.empty()) section.read(*config::parse_overrides(overrides).find(list_key));
  return options;
}

SavedRunOptions ImageArguments::run_options() const {
  require_one_process();
  SavedRunOptions options = run.options();
  std::ranges::copy_if(words, std::back_inserter(options.overrides), is_override);
  std::erase_if(options.overrides, is_about_lists);
  return options;
}

void describe(CommandLine& line, ImageArguments& arguments) {
  describe(line, arguments.run);
  line.positional("INPUT", arguments.words,
                  "Images, folders or lists of them, and changes such as device=cpu or list.root=photos");
  line.flag("--flip", arguments.flip, "Average the features of each image and its mirror image");
}

}  // namespace tessera
