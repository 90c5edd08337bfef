#pragma once

#include <string>

#include <tessera/core/error.h>

namespace tessera::config {

/// Where a value was written, so that whoever finds fault with it can say so. Options that were filled in by code have
/// an empty place.
struct Place {
  std::string source;  ///< A file, or "command line".
  int line = 0;        ///< From 1; 0 if the source has no lines.
  std::string key;     ///< The whole path, such as "data.train.path".

  /// "faces.yaml:14: ", or as much of it as is known.
  std::string origin() const {
    if (source.empty()) return "";
    return line > 0 ? text("{}:{}: ", source, line) : source + ": ";
  }

  /// The same line, for the key `name` below this one.
  Place child(const std::string& name) const { return {source, line, key.empty() ? name : key + "." + name}; }

  /// Throws an `InputError` such as "faces.yaml:14: data.train.path: cannot open 'faces'".
  template <class... Args>
  [[noreturn]] void fail(detail::Pattern<Args...> pattern, const Args&... args) const {
    throw InputError(origin() + (key.empty() ? "" : key + ": ") + text(pattern, args...));
  }

  template <class... Args>
  void require(bool condition, detail::Pattern<Args...> pattern, const Args&... args) const {
    if (!condition) fail<Args...>(pattern, args...);
  }
};

}  // namespace tessera::config
