#pragma once

#include <any>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <tessera/train/files/place.h>

namespace tessera::config {

class Section;

/// One of the things that a `type:` key can name.
struct ComponentType {
  std::string name;
  std::string help;
  std::any defaults;  ///< Its options struct.
  std::function<void(Section& section, std::any& options)> describe;
  std::any make;  ///< The `Component<Signature>::Make` of its catalogue.
};

/// A type and the options that a config gave it.
struct Selection {
  std::string type;  ///< What this holds before the config is read is the default; if nothing, the key is required.
  std::any options;
  std::any make;
  Place place;
};

template <class Signature>
struct Component;

/// A member of an options struct that a config fills by `type:`. Calling it makes the thing.
template <class Result, class... Args>
struct Component<Result(Args...)> : Selection {
  using Make = std::function<Result(const std::any& options, Args... args)>;

  Result operator()(Args... args) const {
    return std::any_cast<const Make&>(make)(options, std::forward<Args>(args)...);
  }
};

template <class Signature>
class Catalog;

/// The types that a `Component` of the same signature may be.
template <class Result, class... Args>
class Catalog<Result(Args...)> {
 public:
  /// Adds the type `name`, or replaces it. Its keys are those of `describe(Section&, Options&)`, and it is made by
  /// `make(const Options&, Args...)`.
  template <class Options, class Factory>
  void add(const std::string& name, const std::string& help, const Factory& make) {
    std::erase_if(types_, [&](const ComponentType& type) { return type.name == name; });
    types_.push_back({
        .name = name,
        .help = help,
        .defaults = Options{},
        .describe = [](Section& section, std::any& options) { describe(section, std::any_cast<Options&>(options)); },
        .make = typename Component<Result(Args...)>::Make([make](const std::any& options, Args... args) -> Result {
          return make(std::any_cast<const Options&>(options), std::forward<Args>(args)...);
        }),
    });
  }

  const std::vector<ComponentType>& types() const { return types_; }

 private:
  std::vector<ComponentType> types_;
};

}  // namespace tessera::config
