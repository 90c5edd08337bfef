#include <algorithm>

#include <tessera/train/config/section.h>
#include <tessera/train/config/spelling.h>

namespace tessera::config {
namespace {

bool has_key(const Section& section, const std::string& name) {
  return std::ranges::find(section.keys(), name, &Key::name) != section.keys().end();
}

bool has_key(const ComponentType& type, const std::string& name) {
  Section section;
  std::any options = type.defaults;
  type.describe(section, options);
  return has_key(section, name);
}

[[noreturn]] void reject_missing(const Place& place, const std::string& explanation) {
  fail<InputError>("{}missing key '{}'. {}", place.origin(), place.key, explanation);
}

}  // namespace

Key& Key::at_least(double low) {
  limits.low = low;
  return *this;
}

Key& Key::above(double low) {
  limits.low_excluded = true;
  return at_least(low);
}

Key& Key::at_most(double high) {
  limits.high = high;
  return *this;
}

Key& Key::below(double high) {
  limits.high_excluded = true;
  return at_most(high);
}

Key& Key::one_of(std::vector<std::string> choices) {
  limits.choices = std::move(choices);
  return *this;
}

Key& Key::required() {
  is_required = true;
  return *this;
}

Key& Key::operational() {
  is_operational = true;
  return *this;
}

Key& Key::locate(Place& place) {
  located = &place;
  return *this;
}

Key& Section::add(Key key) {
  require(!has_key(*this, key.name), "Section: the key '{}' is described twice", key.name);
  return keys_.emplace_back(std::move(key));
}

void Section::add_keys_of(const ComponentType& type) {
  Selection& selection = *selector_.selection;
  if (!selection.options.has_value()) selection.options = type.defaults;
  selection.make = type.make;
  type.describe(*this, selection.options);
}

void Section::select(const Node& node) {
  Selection& selection = *selector_.selection;
  Limits limits;
  for (const ComponentType& type : *selector_.types) limits.choices.push_back(type.name);

  selection.place = node.place;
  selection.options.reset();
  if (const Node* given = node.find(selector_.name)) {
    read_scalar(*given, limits, selection.type);
  } else if (selection.type.empty()) {
    for (const Node& entry : node.children) {
      if (!closest(entry.name, {&selector_.name, 1}).empty()) reject_unknown(entry);
    }
    reject_missing(node.place.child(selector_.name), text("It is {}.", limits));
  }
  const auto type = std::ranges::find(*selector_.types, selection.type, &ComponentType::name);
  require(type != selector_.types->end(), "Section: the default type '{}' is not in the catalogue", selection.type);
  add_keys_of(*type);
}

void Section::reject_unknown(const Node& entry) const {
  const std::string fault = text("{}unknown key '{}'", entry.place.origin(), entry.place.key);
  std::vector<std::string> names;
  if (selector_.selection) {
    names.push_back(selector_.name);
    for (const ComponentType& type : *selector_.types) {
      require<InputError>(!has_key(type, entry.name), "{} for {} '{}'. It belongs to '{}'.", fault, selector_.name,
                          selector_.selection->type, type.name);
    }
  }
  for (const Key& key : keys_) names.push_back(key.name);

  const std::string parent = entry.place.key.substr(0, entry.place.key.size() - entry.name.size());
  std::string meant = closest(entry.name, names);
  for (const Key& key : keys_) {  // a key that lost its indentation, or an override that skipped the section
    if (!meant.empty() || !key.visit_example) continue;
    key.visit_example([&](const Section& inner) {
      if (has_key(inner, entry.name)) meant = key.name + "." + entry.name;
    });
  }
  require<InputError>(meant.empty(), "{}. Did you mean '{}{}'?", fault, parent, meant);
  fail<InputError>("{}. The keys here are {}.", fault, join(names));
}

void Section::read(const Node& node) {
  node.place.require(node.kind == Node::Kind::map || node.is_null(), "needs a section of keys, but has {}",
                     summary(node));
  for (Place* place : located_) *place = node.place;
  if (selector_.selection) select(node);
  for (const Node& entry : node.children) {
    const bool selects = selector_.selection && entry.name == selector_.name;
    if (!selects && !has_key(*this, entry.name)) reject_unknown(entry);
  }

  for (const Key& key : keys_) {
    const Node absent{.place = node.place.child(key.name)};
    const Node* given = node.find(key.name);
    if (key.is_required && (!given || given->is_null())) reject_missing((given ? *given : absent).place, key.help);
    if (key.located) *key.located = (given ? *given : absent).place;
    if (given || key.is_section) key.read(given ? *given : absent, key.limits);
  }
  for (const std::function<void()>& rule : rules_) rule();
}

Node Section::write() {
  Node map{.kind = Node::Kind::map};
  if (const Selection* selection = selector_.selection) {
    map.children.push_back({.kind = Node::Kind::scalar, .value = selection->type, .name = selector_.name});
    const auto type = std::ranges::find(*selector_.types, selection->type, &ComponentType::name);
    if (type != selector_.types->end()) add_keys_of(*type);
  }
  for (const Key& key : keys_) {
    Node& entry = map.children.emplace_back(key.write());
    entry.name = key.name;
    entry.operational = key.is_operational;
  }
  return map;
}

}  // namespace tessera::config
