#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

namespace tessera {

/// Everything that Tessera throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A fault in what the user supplied: a command line, a config or a file.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A device, or the host, could not supply an allocation.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// A shape or a list of axes, as "[2, 3]".
std::string to_string(const std::vector<int64_t>& values);

/// A byte count, as "1.50 GiB".
std::string format_bytes(int64_t bytes);

namespace detail {

inline std::string to_string(const std::filesystem::path& path) { return path.string(); }
using tessera::to_string;

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_string(value); } && !std::is_convertible_v<T, std::string_view>) {
    return to_string(value);
  } else {
    return value;
  }
}

template <class... Args>
using Pattern = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

}  // namespace detail

/// `fmt::format`, which here also prints paths and whatever has a `to_string`: shapes, types, devices and tensors.
template <class... Args>
std::string text(detail::Pattern<Args...> pattern, const Args&... args) {
  return fmt::format(pattern, detail::printable(args)...);
}

template <class Kind = Error, class... Args>
[[noreturn]] void fail(detail::Pattern<Args...> pattern, const Args&... args) {
  throw Kind(text(pattern, args...));
}

/// Throws `Kind` unless `condition` holds. The message is formatted only then.
template <class Kind = Error, class... Args>
void require(bool condition, detail::Pattern<Args...> pattern, const Args&... args) {
  if (!condition) fail<Kind>(pattern, args...);
}

}  // namespace tessera
