#pragma once

#include <tessera/train/data/sets/list/layout.h>

namespace tessera::list {

/// The rows of a list that are samples: not its title, its header or its comments. What it is given outlives it.
/// A row with a flaw is an `InputError` that names its line.
class SampleReader {
 public:
  SampleReader(const TextFile& file, const Layout& layout, const Hints& hints)
      : row_(file, layout.separator), layout_(layout), hints_(hints) {}

  /// Moves to the next sample, and returns whether there is one.
  bool next();

  int line() const { return row_.number(); }
  const Fields& fields() const { return fields_; }
  const std::string& path() const;
  std::string_view label() const;
  /// A number is spelled plainly, so that "01" and "1.0" are the camera "1".
  std::string camera(size_t column) const;

 private:
  bool is_comment() const;
  [[noreturn]] void fail_to_find(std::string_view what, size_t column) const;

  RowReader row_;
  const Layout& layout_;
  const Hints& hints_;
  Fields fields_;  ///< With the path in one piece, and at least up to its column and the label's.
};

}  // namespace tessera::list
