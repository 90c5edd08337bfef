#include <algorithm>

#include <tessera/core/escape.h>
#include <tessera/train/config/recipe.h>
#include <tessera/train/config/section.h>
#include <tessera/train/config/yaml.h>

namespace tessera::config {
namespace {

void drop_operational(Node& node) {
  std::erase_if(node.children, [](const Node& child) { return child.operational; });
  for (Node& child : node.children) drop_operational(child);
}

/// A section has a value of its own, since an optional one may come or go. A manifest holds only UTF-8.
std::string value_of(const Node& entry) {
  return entry.kind == Node::Kind::map ? "{...}" : escape_controls(to_yaml(entry), "\n\t");
}

void flatten(const Node& section, const std::string& prefix, Recipe& recipe) {
  for (const Node& entry : section.children) {
    recipe[prefix + entry.name] = value_of(entry);
    if (entry.kind == Node::Kind::map) flatten(entry, prefix + entry.name + ".", recipe);
  }
}

/// `old` with the keys that it lacks beside `now`, at their defaults.
Node completed(Node old, const Node& now) {
  if (old.kind != now.kind) return old;
  for (size_t index = 0; index < now.children.size() && index <= old.children.size(); ++index) {
    const Node& entry = now.children[index];
    if (now.kind == Node::Kind::map && entry.by_default && old.find(entry.name) == nullptr) {
      old.children.insert(old.children.begin() + static_cast<std::ptrdiff_t>(index), *entry.by_default);
    } else if (index < old.children.size()) {
      old.children[index] = completed(std::move(old.children[index]), entry);
    }
  }
  return old;
}

/// The same for the keys of a recipe below `prefix`, where a list of sections is a single value.
void complete(Recipe& saved, const std::string& prefix, const Node& section) {
  for (const Node& entry : section.children) {
    const std::string key = prefix + entry.name;
    if (entry.by_default) saved.emplace(key, value_of(*entry.by_default));
    const auto old = saved.find(key);
    if (old == saved.end()) continue;
    if (old->second == value_of(entry)) {
      if (entry.kind == Node::Kind::map) complete(saved, key + ".", entry);
    } else if (entry.name == type_key) {
      return;  // the other keys were another type's
    } else if (entry.kind == Node::Kind::list) {
      old->second = to_yaml(completed(parse_yaml(old->second, {.source = "the checkpoint's recipe"}), entry));
    }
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

void note_defaults(Node& written, const Section& defaults) {
  if (written.kind == Node::Kind::list) {
    for (Node& item : written.children) note_defaults(item, defaults);
    return;
  }
  const auto note = [](Node& entry, Node value) {
    value.name = entry.name;
    drop_operational(value);
    entry.by_default = std::make_shared<const Node>(std::move(value));
  };
  for (const Key& key : defaults.keys()) {
    Node* entry = written.find(key.name);
    if (entry == nullptr || key.is_operational) continue;
    if (key.visit_example) key.visit_example([&](const Section& inner) { note_defaults(*entry, inner); });
    note(*entry, key.write());
  }
  Node* type = written.find(type_key);
  if (type == nullptr || defaults.selection() == nullptr) return;
  note(*type, Node::scalar(defaults.selection()->type));
  const auto chosen = std::ranges::find(defaults.types(), type->value, &ComponentType::name);
  if (chosen != defaults.types().end()) visit_keys(*chosen, [&](const Section& own) { note_defaults(written, own); });
}

std::vector<RecipeChange> changes_since(Recipe saved, const Node& written) {
  Node kept = written;
  drop_operational(kept);
  complete(saved, "", kept);
  return changes(saved, all_keys(kept));
}

}  // namespace tessera::config
