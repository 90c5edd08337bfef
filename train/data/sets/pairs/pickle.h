#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

namespace tessera {

/// The objects that a Python pickle of protocol 2 to 5 describes. Nothing is imported or run: a call stays a record of
/// what would be called, for the reader to recognise or refuse. Objects may be shared, and may contain themselves.
class Pickle {
 public:
  struct Object {
    enum class Kind { none, integer, bytes, text, sequence, global, call };

    Kind kind = Kind::none;
    int64_t number = 0;                ///< An integer, or a boolean as 0 or 1.
    std::string_view letters;          ///< Bytes, text as UTF-8, or the name of a global or of what is called.
    std::string_view module;           ///< Where that name is from.
    std::vector<const Object*> items;  ///< Of a list or a tuple. A call has its arguments' tuple, and then any state.
  };

  /// The objects point into `bytes`. Throws `InputError` with the reason, to which the caller adds the place.
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Object& root() const { return *root_; }

 private:
  std::deque<Object> objects_;
  const Object* root_;
};

}  // namespace tessera
