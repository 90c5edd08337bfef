#include <algorithm>
#include <cmath>
#include <cstdlib>

#include <tessera/core/log.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/config/section.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/finetune/description.h>
#include <tessera/train/finetune/hub.h>
#include <tessera/train/logging/run_folder.h>
#include <tessera/train/recipe/pretrained.h>

namespace tessera {
namespace {

using config::Node;

/// Null unless the config gives `section.key` a value.
const Node* given_key(const Node& tree, std::string_view section, std::string_view key) {
  const Node* node = tree.find(section) != nullptr ? tree.find(section)->find(key) : nullptr;
  return node != nullptr && !node->is_null() ? node : nullptr;
}

std::string given_text(const Node& tree, std::string_view section, std::string_view key) {
  const Node* node = given_key(tree, section, key);
  return node != nullptr ? node->value : "";
}

config::Path path_at(const Node* node) {
  config::Path path;
  if (node != nullptr) config::read_scalar(*node, {}, path);
  return path;
}

/// Gives `section.key` a value, unless it has one.
void supply_key(Node& tree, std::string_view section, std::string_view key, Node value) {
  Node* parent = tree.find(section);
  if (parent == nullptr || parent->kind != Node::Kind::map || given_key(tree, section, key) != nullptr) return;
  std::erase_if(parent->children, [&](const Node& entry) { return entry.name == key; });
  parent->children.emplace_back(std::move(value)).name = key;
}

/// The resolved config has every path in full, which would make a file of a hub's name.
RunConfig read_keeping_hub_name(const Node& tree, const std::filesystem::path& path, const Registry& registry) {
  RunConfig run = read_run_config(tree, path, registry);
  const std::filesystem::path& named = run.model.weights.path;
  if (is_hub_name(named)) run.resolved.find("model")->find("weights")->value = named;
  return run;
}

/// A program may have put a type of its own in a built-in one's place.
bool model_takes(const Node& tree, const Registry& registry, std::string_view key) {
  const auto& types = registry.models.types();
  const auto type = std::ranges::find(types, given_text(tree, "model", config::type_key), &config::ComponentType::name);
  return type != types.end() && config::has_key(*type, std::string(key));
}

/// Numbers agree to the three digits that people copy, and one value stands for a list of equal ones.
bool values_agree(const Node& a, const Node& b) {
  if (a.kind == Node::Kind::list && a.children.size() == 1) return values_agree(a.children.front(), b);
  if (b.kind == Node::Kind::list && b.children.size() == 1) return values_agree(a, b.children.front());
  if (a.kind == Node::Kind::list && b.kind == Node::Kind::list)
    return std::ranges::equal(a.children, b.children, values_agree);
  if (b.kind == Node::Kind::list) return values_agree(b, a);
  if (a.kind == Node::Kind::list)
    return std::ranges::all_of(a.children, [&](const Node& item) { return values_agree(item, b); });
  const double number = std::strtod(b.value.c_str(), nullptr);
  return a.value == b.value || (number != 0 && std::abs(std::strtod(a.value.c_str(), nullptr) / number - 1) < 2e-3);
}

struct DecidedKey {
  std::string section;
  std::string key;
  Node value;
};

std::vector<DecidedKey> decided_by(const WeightsDescription& weights, const std::string& source, const Node& tree,
                                   const Registry& registry) {
  std::vector<DecidedKey> decided;
  const auto add = [&](const std::string& section, const std::string& key, const std::string& yaml) {
    decided.push_back({section, key, config::parse_yaml(yaml, {.source = source, .key = section + "." + key})});
  };
  const std::string type = given_text(tree, "model", config::type_key);
  if (weights.model.type == (type == "deep_ten" ? "resnet" : type)) {
    // The size of a ResNet is the config's to say, unless a config.json does. A file of another size is then reported.
    const bool keeps_size = !weights.is_stated && weights.model.type.ends_with("resnet");
    for (const auto& [key, yaml] : weights.model.keys) {
      const bool is_size = type == "iresnet" || key == "layers" || key == "width";
      if (!(keeps_size && is_size) && model_takes(tree, registry, key)) add("model", key, yaml);
    }
  }
  for (const auto& [key, yaml] : weights.data) {
    add("data", key, yaml);
    const size_t channels = given_text(tree, "data", "channels") == "1" ? 1 : 3;
    if (decided.back().value.children.size() > channels) decided.pop_back();
  }
  return decided;
}

void warn_of_guesses(const WeightsDescription& weights, const Node& written, const RunConfig& run) {
  const std::string& type = run.model.type;
  const std::filesystem::path& named = run.model.weights.path;
  if (weights.model.type != (type == "deep_ten" ? "resnet" : type)) return;
  if (type == "vit" && !weights.is_stated && given_key(written, "model", "heads") == nullptr) {
    const Settings& keys = weights.model.keys;
    log_warning(
        "no config.json beside '{}' describes it, so it is taken to have {} heads, and {}. model.heads says so.", named,
        keys.at("heads"), keys.at("activation"));
  }
  const bool expects_its_own = weights.model.type == "vit" || weights.model.type == "resnet";
  if (expects_its_own && weights.data.empty() && run.data.shared.channels == 3 &&
      given_key(written, "data", "mean") == nullptr) {
    log_warning(
        "nothing beside '{}' says how its pixels were normalised, so data.mean is 0.5. ImageNet's weights mostly need "
        "data.mean=[0.485,0.456,0.406] data.std=[0.229,0.224,0.225].",
        named);
  }
}

std::optional<WeightsDescription> describe_if_present(const config::Path& weights, const std::string& prefix) {
  bool is_present = false;
  try {
    std::error_code unreadable;
    is_present = std::filesystem::exists(locate_weights(weights.path), unreadable);
    return describe_weights(WeightFiles(weights.path, prefix));
  } catch (const InputError& fault) {
    if (is_present) weights.place.fail("{}", fault.what());
    return std::nullopt;
  }
}

/// The config.yaml of the run that a training continues, or an empty path.
std::filesystem::path continued_config(const Node& tree, const std::filesystem::path& path) {
  const config::Path output = path_at(tree.find("output"));
  RunPaths run{output.empty() ? "runs" / path.stem() : output.path};
  if (CheckpointStore(run.checkpoints()).steps().empty()) {
    run.folder = path_at(given_key(tree, "train", "init_from")).path;
    if (run.folder.empty()) return {};
    if (is_checkpoint(run.folder)) run.folder /= "../..";
  }
  std::error_code absent;
  return std::filesystem::is_regular_file(run.config(), absent) ? run.config() : std::filesystem::path();
}

}  // namespace

RunConfig read_config_with_weights(Node tree, const std::filesystem::path& path, const Registry& registry) {
  const config::Path named = path_at(given_key(tree, "model", "weights"));
  const auto weights =
      named.empty() ? std::nullopt : describe_if_present(named, given_text(tree, "model", "weights_prefix"));
  if (!weights) return read_keeping_hub_name(tree, path, registry);

  const Node written = tree;
  if (!weights->model.type.empty()) supply_key(tree, "model", config::type_key, Node::scalar(weights->model.type));
  const std::vector<DecidedKey> decided =
      decided_by(*weights, text("the description of '{}'", named.path), tree, registry);
  for (const auto& [section, key, value] : decided) supply_key(tree, section, key, value);
  RunConfig run = read_keeping_hub_name(tree, path, registry);

  for (const auto& [section, key, value] : decided) {
    const Node* own = given_key(run.resolved, section, key);
    if (own == nullptr || own->operational || values_agree(*own, value)) continue;
    if (key == "heads" && run.model.type == "vit" && !weights->is_stated) continue;  // which was only a guess
    log_warning("{}.{} is {}, but the weights '{}' have {}", section, key, config::to_yaml(*own), named.path,
                config::to_yaml(value));
  }
  warn_of_guesses(*weights, written, run);
  return run;
}

RunConfig read_training_config(Node tree, const std::filesystem::path& path, const Registry& registry) {
  const std::filesystem::path earlier =
      given_key(tree, "model", "weights") != nullptr ? continued_config(tree, path) : "";
  if (earlier.empty()) return read_config_with_weights(std::move(tree), path, registry);

  const Node stored = config::parse_yaml(read_whole_file(earlier), {.source = earlier});
  const auto keep = [&](std::string_view section, std::string_view key) {
    if (const Node* value = given_key(stored, section, key)) supply_key(tree, section, key, *value);
  };
  keep("model", config::type_key);
  if (given_text(tree, "model", config::type_key) == given_text(stored, "model", config::type_key)) {
    for (const std::string_view key : keys_that_weights_decide()) keep("model", key);
  }
  keep("data", "mean");
  keep("data", "std");
  RunConfig run = read_keeping_hub_name(tree, path, registry);
  if (const std::string first = given_text(stored, "model", "weights");
      !first.empty() && first != given_text(run.resolved, "model", "weights")) {
    log_warning("'{}' is not read, since this continues a run that started from '{}'", run.model.weights.path, first);
  }
  return run;
}

}  // namespace tessera
