#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <tessera/train/files/place.h>

namespace tessera::config {

/// A config as a tree of text, before the keys' descriptions give it types.
struct Node {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string value;           ///< A scalar's text.
  std::vector<Node> children;  ///< A list's items, or a map's entries in the order written.
  std::string name;            ///< The key that this node has in its map.
  Place place;
  bool operational = false;  ///< In a tree written from options: this node is no part of the recipe.
  std::shared_ptr<const Node>
      by_default;         ///< There too, after `note_defaults`: what a config that left it out would get.
  bool replaces = false;  ///< An override set it to null first, so it is not merged with what it lies over.

  static Node scalar(std::string value) { return {.kind = Kind::scalar, .value = std::move(value)}; }

  bool is_null() const { return kind == Kind::null; }
  /// A map's entry, or null.
  const Node* find(std::string_view key) const;
  Node* find(std::string_view key);
};

/// The key that chooses a component.
inline constexpr char type_key[] = "type";

/// The section `{type: NAME}` that a bare name stands for.
Node as_typed_section(const Node& name);

/// The node for a message: "'0.5'", "a list", "a section" or "nothing".
std::string summary(const Node& node);

}  // namespace tessera::config
