#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include <tessera/core/log.h>
#include <tessera/train/config/load.h>
#include <tessera/train/config/values.h>
#include <tessera/train/config/yaml.h>

namespace tessera::config {
namespace {

namespace fs = std::filesystem;

constexpr int64_t max_file_bytes = 1 << 20;
constexpr int max_bases = 16;

/// Also reads a pipe, which has no size to ask for.
std::string read_file(const fs::path& path, const Place& named_at) {
  std::ifstream file(path, std::ios::binary);
  named_at.require(file.is_open(), "cannot open the config '{}': {}", path, std::strerror(errno));
  named_at.require(!fs::is_directory(path), "the config '{}' is a folder; name a YAML file", path);
  std::string bytes(max_file_bytes + 1, '\0');
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  named_at.require(std::ssize(bytes) <= max_file_bytes, "the config '{}' is larger than the limit of {}", path,
                   format_bytes(max_file_bytes));
  return bytes;
}

void expand_variables(Node& node) {
  constexpr std::string_view opening = "${env:";
  for (size_t at = node.value.find("${"); at != std::string::npos; at = node.value.find("${", at)) {
    const size_t end = node.value.find('}', at);
    node.place.require(node.value.compare(at, opening.size(), opening) == 0 && end != std::string::npos,
                       "has {}, but a variable is written ${{env:NAME}}", summary(node));
    const std::string name = node.value.substr(at + opening.size(), end - at - opening.size());
    const char* value = std::getenv(name.c_str());
    if (value == nullptr) node.place.fail("the environment variable {} is not set", name);
    node.value.replace(at, end + 1 - at, value);
    at += std::strlen(value);
  }
  for (Node& child : node.children) expand_variables(child);
}

bool changes_type(const Node& under, const Node& over) {
  const Node* before = under.find(type_key);
  const Node* after = over.find(type_key);
  return before != nullptr && after != nullptr && before->value != after->value;
}

Node load_with_bases(const fs::path& path, const Place& named_at, int depth) {
  named_at.require(depth <= max_bases, "the base files form a loop, or a chain of more than {}", max_bases);
  Node root = parse_yaml(read_file(path, named_at), {.source = path});
  if (root.is_null()) root.kind = Node::Kind::map;
  root.place.require(root.kind == Node::Kind::map, "a config needs lines of the form 'key: value', but has {}",
                     summary(root));
  Node* base_entry = root.find("base");
  if (base_entry == nullptr) return root;

  expand_variables(*base_entry);
  Path base;
  read_scalar(*base_entry, {}, base);
  std::erase_if(root.children, [](const Node& entry) { return entry.name == "base"; });
  if (base.empty()) return root;
  Node merged = load_with_bases(path.parent_path() / base.path, base.place, depth + 1);
  merged.place = root.place;
  merge(merged, std::move(root));
  return merged;
}

/// The shell has already done the quoting, so only a list, a section or quoted text is YAML: a path may hold a '#'.
Node parse_value(const std::string& value, const Place& place) {
  if (value.empty() || value == "null") return {.place = place};
  if (value.find_first_of("[{\"'") == 0) return parse_yaml(value, place);
  return {.kind = Node::Kind::scalar, .value = value, .place = place};
}

/// A shell turns `path=a-{0..9}.tar` into ten arguments, and a run on the last shard alone would look sound.
void warn_of_expanded_braces(std::span<const std::string> overrides) {
  const auto key_of = [](const std::string& assignment) { return assignment.substr(0, assignment.find('=')); };
  const auto twice = std::ranges::adjacent_find(overrides, {}, key_of);
  if (twice == overrides.end()) return;
  log_warning(
      "{} is set several times in a row, and only the last counts. If the shell has expanded braces, quote them.",
      key_of(*twice));
}

/// "a.b=1" as the tree {a: {b: 1}}.
Node parse_override(const std::string& assignment) {
  const Place command_line{.source = "command line"};
  const size_t equals = assignment.find('=');
  const std::string key = assignment.substr(0, equals);
  command_line.require(equals != std::string::npos && ("." + key + ".").find("..") == std::string::npos &&
                           std::ranges::count(key, '.') < max_nesting,
                       "'{}' is not of the form key=value, such as optimizer.lr=0.05", assignment);
  Node node = parse_value(assignment.substr(equals + 1), command_line.child(key));
  while (!node.place.key.empty()) {
    const size_t dot = node.place.key.rfind('.');
    const Place parent = dot == std::string::npos ? command_line : command_line.child(node.place.key.substr(0, dot));
    node.name = node.place.key.substr(dot + 1);
    node = {.kind = Node::Kind::map, .children = {node}, .place = parent};
  }
  return node;
}

}  // namespace

void merge(Node& under, Node over) {
  const bool cleared = under.is_null() || under.replaces || over.replaces;
  if (under.kind == Node::Kind::scalar && over.kind == Node::Kind::map) under = as_typed_section(under);
  if (under.kind != Node::Kind::map || over.kind != Node::Kind::map || over.replaces || changes_type(under, over)) {
    under = std::move(over);
  } else {
    for (Node& entry : over.children) {
      if (Node* existing = under.find(entry.name)) {
        merge(*existing, std::move(entry));
      } else {
        under.children.push_back(std::move(entry));
      }
    }
  }
  under.replaces = cleared;
}

Node parse_overrides(std::span<const std::string> overrides) {
  Node changes{.kind = Node::Kind::map};
  for (const std::string& assignment : overrides) merge(changes, parse_override(assignment));
  warn_of_expanded_braces(overrides);
  return changes;
}

Node load_changed(const fs::path& path, Node changes) {
  Node root = load_with_bases(path, {}, 0);
  merge(root, std::move(changes));
  expand_variables(root);
  return root;
}

// The overrides are joined first, so that a new `type` drops the file's keys but not those of an earlier override.
Node load(const fs::path& path, std::span<const std::string> overrides) {
  return load_changed(path, parse_overrides(overrides));
}

}  // namespace tessera::config
