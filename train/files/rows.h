#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tessera/train/files/text_file.h>

namespace tessera {

/// As a separator, any run of spaces and tabs.
inline constexpr char blanks = ' ';

/// The rows of a delimited text that outlives this. A copy reads on by itself.
///
/// Fields lose the blanks around them. One in double quotes may hold separators, line breaks, and "" for a quote, as
/// in RFC 4180; a quote anywhere else is a plain letter, as is one that a line beginning with "# " leaves open.
class RowReader {
 public:
  RowReader(const TextFile& file, char separator) : lines_(file), separator_(separator) {}

  /// Moves to the next row that has anything in a field, and returns whether there is one. Throws `InputError` if a
  /// quote is not closed.
  bool next();

  /// Up to the last one that is not empty.
  const std::vector<std::string>& fields() const { return fields_; }
  /// How many there are with the empty ones after those.
  size_t width() const { return width_; }
  /// The row's first line as it was written, with its number and place.
  std::string_view line() const { return first_.line(); }
  int number() const { return first_.number(); }
  config::Place place() const { return first_.place(); }

 private:
  void split();
  bool separates(char letter) const { return letter == separator_ || (separator_ == blanks && letter == '\t'); }
  std::string_view after_padding(std::string_view rest) const;
  bool take_quoted(std::string_view& rest, std::string& field);

  LineReader lines_;
  LineReader first_ = lines_;
  char separator_;
  std::vector<std::string> fields_;
  size_t width_ = 0;
};

/// A name as a field of CSV (RFC 4180) that neither a terminal nor a spreadsheet acts on: control characters are
/// spelled out, and what would start a formula gets an apostrophe before it.
std::string csv_field(std::string_view name);

}  // namespace tessera
