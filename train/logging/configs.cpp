#include <sstream>

#include <tessera/train/config/load.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/logging/configs.h>
#include <tessera/train/logging/run_folder.h>

namespace tessera {
namespace {

constexpr std::string_view heading = "# Written by `tessera train`: this run's config, with every default.\n";

const config::Node* find_section(const config::Node& root, const std::string& path) {
  const config::Node* section = &root;
  std::istringstream names(path);
  for (std::string name; section != nullptr && std::getline(names, name, '.');) section = section->find(name);
  return section;
}

}  // namespace

void dump_config(const config::Node& config, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  require(!error, "dump_config: cannot create the folder '{}': {}", folder, error.message());
  replace_file(RunPaths{folder}.config(), text("{}{}\n", heading, config::to_yaml(config::with_bytes_spelled(config))));
}

bool has_dumped_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = RunPaths{folder}.config();
  return std::filesystem::is_regular_file(path) && read_whole_file(path).starts_with(heading);
}

std::map<std::string, config::Node> pick_options(const config::Node& config, const std::vector<OptionPick>& picks) {
  std::map<std::string, config::Node> picked;
  for (const OptionPick& pick : picks) {
    const config::Node* section = find_section(config, pick.section);
    const config::Node* value = section != nullptr ? section->find(pick.key) : nullptr;
    if (value != nullptr && !value->is_null()) picked[pick.name] = *value;
  }
  return picked;
}

}  // namespace tessera
