#pragma once

#include <map>
#include <string>
#include <vector>

#include <tessera/train/config/node.h>

namespace tessera::config {

class Section;

/// The keys that decide what a run computes, by their whole paths, with their values as YAML.
using Recipe = std::map<std::string, std::string>;

/// Every key of a tree from `config::write`, and those of them that are not operational.
Recipe all_keys(const Node& written);
Recipe recipe_of(const Node& written);

struct RecipeChange {
  std::string key;
  std::string before;
  std::string after;
};

/// A key that only one side has is no change in itself: it follows from a changed `type`, or from another release.
std::vector<RecipeChange> changes(const Recipe& before, const Recipe& after);

/// Notes in a tree from `config::write` what each key is by default. `defaults` describes the same options, unread.
void note_defaults(Node& written, const Section& defaults);

/// How such a tree differs from a `saved` recipe. A key that is newer than that recipe counts as having had its
/// default, which therefore must be what earlier releases did.
std::vector<RecipeChange> changes_since(Recipe saved, const Node& written);

}  // namespace tessera::config
