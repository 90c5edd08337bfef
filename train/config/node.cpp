#include <algorithm>
#include <utility>

#include <tessera/train/config/node.h>

namespace tessera::config {

const Node* Node::find(std::string_view key) const {
  if (kind != Kind::map) return nullptr;
  const auto entry = std::ranges::find(children, key, &Node::name);
  return entry == children.end() ? nullptr : &*entry;
}

Node* Node::find(std::string_view key) { return const_cast<Node*>(std::as_const(*this).find(key)); }

Node as_typed_section(const Node& name) {
  Node type{.kind = Node::Kind::scalar, .value = name.value, .name = type_key, .place = name.place.child(type_key)};
  return {.kind = Node::Kind::map, .children = {std::move(type)}, .name = name.name, .place = name.place};
}

std::string summary(const Node& node) {
  if (node.kind == Node::Kind::list) return "a list";
  if (node.kind == Node::Kind::map) return "a section";
  if (node.is_null()) return "nothing";
  constexpr size_t longest = 60;
  const std::string line = node.value.substr(0, std::min(longest, node.value.find_first_of("\r\n")));
  return text("'{}{}'", line, line.size() < node.value.size() ? "..." : "");
}

}  // namespace tessera::config
