#include <algorithm>

#include <tessera/train/config/section.h>
#include <tessera/train/config/spelling.h>

namespace tessera::config {
namespace {

bool has_key(const Section& section, const std::string& name) {
  return std::ranges::find(section.keys(), name, &Key::name) != section.keys().end();
}

[[noreturn]] void reject_missing(const Place& place, const std::string& explanation) {
  fail<InputError>("{}missing key '{}'. {}", place.origin(), place.key, explanation);
}

}  // namespace

void visit_keys(const ComponentType& type, const std::function<void(const Section&)>& visitor) {
  Section section;
  std::any options = type.defaults;
  type.describe(section, options);
  visitor(section);
}

bool has_key(const ComponentType& type, const std::string& name) {
  bool found = false;
  visit_keys(type, [&](const Section& section) { found = has_key(section, name); });
  return found;
}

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
  Selection& selection = *selection_;
  if (!selection.options.has_value()) selection.options = type.defaults;
  selection.make = type.make;
  type.describe(*this, selection.options);
}

Limits Section::type_limits() const {
  Limits limits;
  for (const ComponentType& type : types_) limits.choices.push_back(type.name);
  return limits;
}

void Section::select(const Node& node) {
  Selection& selection = *selection_;
  const Limits limits = type_limits();
  selection.place = node.place;
  selection.options.reset();
  if (const Node* given = node.find(type_key)) {
    read_scalar(*given, limits, selection.type);
  } else if (selection.type.empty()) {
    for (const Node& entry : node.children) {
      if (!closest(entry.name, std::array<std::string, 1>{type_key}).empty()) reject_unknown(entry);
    }
    reject_missing(node.place.child(type_key), text("It is {}.", limits));
  }
  const auto type = std::ranges::find(types_, selection.type, &ComponentType::name);
  require(type != types_.end(), "Section: the default type '{}' is not in the catalogue", selection.type);
  add_keys_of(*type);
}

void Section::reject_unknown(const Node& entry) const {
  const std::string fault = text("{}unknown key '{}'", entry.place.origin(), entry.place.key);
  require<InputError>(entry.name.find(':') == std::string::npos, "{}. Put a space after the colon.", fault);
  require<InputError>(entry.name.find('.') == std::string::npos,
                      "{}. Dots join keys only on the command line; in a file, nest them.", fault);
  std::vector<std::string> names;
  if (selection_) {
    names.emplace_back(type_key);
    for (const ComponentType& type : types_) {
      require<InputError>(!has_key(type, entry.name), "{} for type '{}'. It belongs to '{}'.", fault, selection_->type,
                          type.name);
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
  if (selection_ && node.kind == Node::Kind::scalar) return read(as_typed_section(node));
  node.place.require(node.kind == Node::Kind::map || node.is_null(), "needs a section of keys, but has {}",
                     summary(node));
  for (Place* place : located_) *place = node.place;
  if (selection_) select(node);
  for (const Node& entry : node.children) {
    const bool selects = selection_ && entry.name == type_key;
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
  if (selection_) {
    map.children.push_back({.kind = Node::Kind::scalar, .value = selection_->type, .name = type_key});
    const auto type = std::ranges::find(types_, selection_->type, &ComponentType::name);
    if (type != types_.end()) add_keys_of(*type);
  }
  for (const Key& key : keys_) {
    Node& entry = map.children.emplace_back(key.write());
    entry.name = key.name;
    entry.operational = key.is_operational;
  }
  return map;
}

}  // namespace tessera::config
