#include <tessera/train/config/recipe.h>
#include <tessera/train/config/yaml.h>

namespace tessera::config {
namespace {

void drop_operational(Node& node) {
  std::erase_if(node.children, [](const Node& child) { return child.operational; });
  for (Node& child : node.children) drop_operational(child);
}

void flatten(const Node& section, const std::string& prefix, Recipe& recipe) {
  for (const Node& entry : section.children) {
    const bool nested = entry.kind == Node::Kind::map;
    recipe[prefix + entry.name] = nested ? "{...}" : to_yaml(entry);  // an optional section may come or go
    if (nested) flatten(entry, prefix + entry.name + ".", recipe);
  }
}

}  // namespace

Recipe all_keys(const Node& written) {
  Recipe keys;
  flatten(written, "", keys);
  return keys;
}

Recipe recipe_of(const Node& written) {
  Node kept = written;
  drop_operational(kept);
  return all_keys(kept);
}

std::vector<RecipeChange> changes(const Recipe& before, const Recipe& after) {
  std::vector<RecipeChange> found;
  for (const auto& [key, value] : after) {
    const auto old = before.find(key);
    if (old != before.end() && old->second != value) found.push_back({key, old->second, value});
  }
  return found;
}

}  // namespace tessera::config
