#pragma once

// An options struct is described once, by a function `describe` beside it:
//
//   struct FolderOptions {
//     config::Path path;
//     int64_t shift = 0;
//   };
//
//   void describe(config::Section& section, FolderOptions& options) {
//     section.key("path", options.path, "A folder of class folders.").required().operational();
//     section.key("shift", options.shift, "The most pixels that an image moves.").at_least(0);
//   }
//
// Types and defaults are the members' own. Reading, validation, config.yaml, the recipe and the reference page all
// follow from that.

#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <tessera/train/config/component.h>
#include <tessera/train/config/values.h>

namespace tessera::config {

/// One key of a section. Its methods refine it, and chain.
struct Key {
  /// Limits hold for a number, or for each number of a list.
  Key& at_least(double low);
  Key& above(double low);
  Key& at_most(double high);
  Key& below(double high);
  /// The same for text.
  Key& one_of(std::vector<std::string> choices);
  /// The config must give it.
  Key& required();
  /// It says how to run and not what to compute, so it may differ when a run resumes.
  Key& operational();
  /// Reading stores in `place` where the key was written, or where its section was if it has its default.
  Key& locate(Place& place);

  std::string name;
  std::string help;
  std::string type;
  Limits limits;
  bool is_required = false;
  bool is_operational = false;
  bool is_section = false;  ///< It is read even if it is left out, as an empty section.
  Place* located = nullptr;
  std::function<void(const Node& node, const Limits& limits)> read;
  std::function<Node()> write;
  /// If the key holds sections: shows `visitor` one with its defaults.
  std::function<void(const std::function<void(const Section&)>& visitor)> visit_example;
};

template <class Enum>
using Names = std::vector<std::pair<std::string, std::type_identity_t<Enum>>>;

/// The keys of one YAML map, bound to the members of an options struct that outlives it.
class Section {
 public:
  /// `value` is a scalar of values.h; or a struct with a `describe(Section&, T&, const Context&...)`, which makes a
  /// nested section; or a `std::optional`, `std::vector` or `std::array` of those. A lone value stands for a vector of
  /// one, and for every element of an array.
  template <class T, class... Context>
  Key& key(std::string name, T& value, std::string help, const Context&... context);

  /// An enumeration, by the names of its values.
  template <class Enum>
  Key& choice(std::string name, Enum& value, const Names<Enum>& names, std::string help);

  /// Gives this section a key `type`, which names one of `catalog`'s types, and then that type's keys beside its own.
  /// A bare name may then stand for the whole section.
  template <class Signature>
  void type(Component<Signature>& component, const Catalog<Signature>& catalog) {
    selection_ = &component;
    types_ = catalog.types();
  }

  /// Reading stores in `place` where the section was written.
  void locate(Place& place) { located_.push_back(&place); }
  /// Runs `rule` once all keys are read, for what concerns several of them. It throws through a `Place`.
  void check(std::function<void()> rule) { rules_.push_back(std::move(rule)); }

  /// Fills the members from a map, or from null. Any fault is an `InputError` that names its place. A section is
  /// read or written only once.
  void read(const Node& node);
  /// Every key with its member's value.
  Node write();

  const std::deque<Key>& keys() const { return keys_; }
  /// Null, and empty, if the section has no `type`.
  const Selection* selection() const { return selection_; }
  std::span<const ComponentType> types() const { return types_; }
  /// What its `type` may be.
  Limits type_limits() const;

 private:
  Key& add(Key key);
  void select(const Node& node);
  void add_keys_of(const ComponentType& type);
  [[noreturn]] void reject_unknown(const Node& entry) const;

  std::deque<Key> keys_;
  Selection* selection_ = nullptr;
  std::span<const ComponentType> types_;
  std::vector<Place*> located_;
  std::vector<std::function<void()>> rules_;
};

/// Shows `visitor` the keys that `type` adds to a section, with their defaults.
void visit_keys(const ComponentType& type, const std::function<void(const Section&)>& visitor);
bool has_key(const ComponentType& type, const std::string& name);

/// A component by itself is a section with just its type's keys: `section.key("model", model, "...", catalog)`.
template <class Signature>
void describe(Section& section, Component<Signature>& component, const Catalog<Signature>& catalog) {
  section.type(component, catalog);
}

template <class T, class... Context>
concept Described =
    requires(Section& section, T& value, const Context&... context) { describe(section, value, context...); };

/// How values of one type are read, written and named. This one is for scalars and described structs.
template <class T>
struct Codec {
  template <class... Context>
  static void read(const Node& node, const Limits& limits, T& value, const Context&... context) {
    if constexpr (Described<T, Context...>) {
      bind(value, context...).read(node);
    } else {
      read_scalar(node, limits, value);
    }
  }

  template <class... Context>
  static Node write(T& value, const Context&... context) {
    if constexpr (Described<T, Context...>) {
      return bind(value, context...).write();
    } else {
      return write_scalar(value);
    }
  }

  template <class... Context>
  static void annotate(Key& key, const Context&... context) {
    if constexpr (Described<T, Context...>) {
      key.type = "section";
      key.visit_example = [&context...](const std::function<void(const Section&)>& visitor) {
        T example{};
        visitor(bind(example, context...));
      };
    } else {
      key.type = scalar_name(T{});
    }
  }

  template <class... Context>
  static Section bind(T& value, const Context&... context) {
    Section section;
    describe(section, value, context...);
    return section;
  }
};

template <class T>
struct Codec<std::optional<T>> : Codec<T> {
  static void read(const Node& node, const Limits& limits, std::optional<T>& value, const auto&... context) {
    value.reset();
    if (!node.is_null()) Codec<T>::read(node, limits, value.emplace(T{}), context...);
  }

  static Node write(std::optional<T>& value, const auto&... context) {
    return value ? Codec<T>::write(*value, context...) : Node{};
  }
};

template <class T>
struct Codec<std::vector<T>> {
  static void read(const Node& node, const Limits& limits, std::vector<T>& values, const auto&... context) {
    const bool lone = node.kind == Node::Kind::scalar || node.kind == Node::Kind::map;
    values.assign(lone ? 1 : node.children.size(), T{});
    for (size_t i = 0; i < values.size(); ++i) {
      Codec<T>::read(lone ? node : node.children[i], limits, values[i], context...);
    }
  }

  static Node write(auto& values, const auto&... context) {
    Node list{.kind = Node::Kind::list};
    for (T& value : values) list.children.push_back(Codec<T>::write(value, context...));
    return list;
  }

  static void annotate(Key& key, const auto&... context) {
    Codec<T>::annotate(key, context...);
    key.type += " list";
  }
};

template <class T, size_t count>
struct Codec<std::array<T, count>> : Codec<std::vector<T>> {
  static void read(const Node& node, const Limits& limits, std::array<T, count>& values) {
    const bool lone = node.kind != Node::Kind::list;
    node.place.require(lone || node.children.size() == count, "needs one value or a list of {}, but has {}", count,
                       node.children.size());
    for (size_t i = 0; i < count; ++i) Codec<T>::read(lone ? node : node.children[i], limits, values[i]);
  }

  static void annotate(Key& key) { key.type = text("{}, or {} of them", scalar_name(T{}), count); }
};

template <class T, class... Context>
Key& Section::key(std::string name, T& value, std::string help, const Context&... context) {
  Key key{.name = std::move(name), .help = std::move(help), .is_section = Described<T, Context...>};
  key.read = [&value, &context...](const Node& node, const Limits& limits) {
    Codec<T>::read(node, limits, value, context...);
  };
  key.write = [&value, &context...] { return Codec<T>::write(value, context...); };
  Codec<T>::annotate(key, context...);
  if constexpr (Described<T, Context...>) {  // the member may have other defaults than its type
    key.visit_example = [&value, &context...](const std::function<void(const Section&)>& visitor) {
      visitor(Codec<T>::bind(value, context...));
    };
  }
  if constexpr (std::is_same_v<T, Path>) key.locate(value.place);
  return add(std::move(key));
}

template <class Enum>
Key& Section::choice(std::string name, Enum& value, const Names<Enum>& names, std::string help) {
  Key key{.name = std::move(name), .help = std::move(help), .type = "text"};
  for (const auto& named : names) key.limits.choices.push_back(named.first);
  key.read = [&value, names](const Node& node, const Limits& limits) {
    std::string chosen;
    read_scalar(node, limits, chosen);
    for (const auto& named : names) {
      if (named.first == chosen) value = named.second;
    }
  };
  key.write = [&value, names] {
    for (const auto& named : names) {
      if (named.second == value) return Node::scalar(named.first);
    }
    return Node{};
  };
  return add(std::move(key));
}

/// Fills `options` from `node`.
template <class Options, class... Context>
void read(const Node& node, Options& options, const Context&... context) {
  Codec<Options>::bind(options, context...).read(node);
}

/// `options` as a tree in which every key has its value.
template <class Options, class... Context>
Node write(Options options, const Context&... context) {
  return Codec<Options>::bind(options, context...).write();
}

}  // namespace tessera::config
