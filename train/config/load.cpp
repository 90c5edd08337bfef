#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include <tessera/core/log.h>
#include <tessera/core/utf8.h>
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

/// What `name` stands for between "${" and "}": "env:HOME", say, or "byte:e9".
std::string value_of_variable(std::string_view name, const Node& node) {
  constexpr std::string_view byte_prefix = "byte:";
  constexpr std::string_view env_prefix = "env:";
  if (name.starts_with(byte_prefix)) {
    uint8_t byte = 0;
    const char* const end = name.data() + name.size();
    const bool is_number = std::from_chars(name.data() + byte_prefix.size(), end, byte, 16).ptr == end;
    node.place.require(is_number && byte != 0, "has {}, but a byte is written ${{byte:01}} to ${{byte:ff}}",
                       summary(node));
    return {static_cast<char>(byte)};
  }
  node.place.require(name.starts_with(env_prefix), "has {}, but a variable is written ${{env:NAME}}", summary(node));
  name.remove_prefix(env_prefix.size());
  const char* value = std::getenv(std::string(name).c_str());
  if (value == nullptr) node.place.fail("the environment variable {} is not set", name);
  return value;
}

void expand_variables(Node& node) {
  for (size_t at = node.value.find("${"); at != std::string::npos; at = node.value.find("${", at)) {
    const size_t end = node.value.find('}', at);
    const std::string value =
        value_of_variable(end == std::string::npos ? "" : node.value.substr(at + 2, end - at - 2), node);
    node.value.replace(at, end + 1 - at, value);
    at += value.size();
  }
  for (Node& child : node.children) expand_variables(child);
}

/// Not so controls, what passes for a blank or a line end, private use, and what Unicode rules out of texts.
bool survives_yaml(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) { return first <= code && code <= last; };
  return code >= ' ' && !within(0x7F, 0xA0) && !within(0x2028, 0x2029) && !within(0xE000, 0xF8FF) &&
         !within(0xFDD0, 0xFDEF) && code != 0xFEFF && (code & 0xFFFE) != 0xFFFE;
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

Node with_bytes_spelled(Node node) {
  const std::string value = std::exchange(node.value, {});
  for (std::string_view rest = value; !rest.empty();) {
    const auto [code, bytes] = first_character(rest);
    const bool plain = bytes > 0 && survives_yaml(code) && !rest.starts_with("${");
    node.value +=
        plain ? std::string(rest.substr(0, bytes)) : text("${{byte:{:02x}}}", static_cast<uint8_t>(rest.front()));
    rest.remove_prefix(plain ? bytes : 1);
  }
  for (Node& child : node.children) child = with_bytes_spelled(std::move(child));
  return node;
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
