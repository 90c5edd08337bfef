// Which column of a table holds what.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <tessera/train/files/place.h>

namespace tessera::list {

using Fields = std::vector<std::string>;

/// A column as a config names it: by its heading, or by its number from 1.
struct ColumnChoice {
  std::optional<std::string> name;
  config::Place place;

  /// Its index, if it is given by number.
  std::optional<size_t> number() const;
  /// Whether it is given by a heading that `row` has.
  bool named_in(const Fields& row) const;
  /// Its index in a table of `columns`. `header` is empty if there is none. Throws if there is no such column.
  size_t find(const Fields& header, size_t columns) const;
};

/// The columns that are headed as those of paths, or of labels, usually are.
std::vector<size_t> path_headings(const Fields& header);
std::vector<size_t> id_headings(const Fields& header);
std::vector<size_t> label_headings(const Fields& header);
/// Likewise those that say which part of a data set a row is in, and those that say whether a pair is the same.
std::vector<size_t> split_headings(const Fields& header);
std::vector<size_t> flag_headings(const Fields& header);

/// Some columns for a message, as "2 ('brand'), 3 ('model')", with what `row` has in them.
std::string list_columns(const std::vector<size_t>& columns, const Fields& row);

/// The one of `candidates`. Of several, it lists them at `place`, and asks for a choice in the set at `key`.
size_t only_label_column(const std::vector<size_t>& candidates, const Fields& row, const config::Place& place,
                         const std::string& key);

/// Whether a name ends as that of an image does, in any format.
bool has_image_extension(std::string_view name);

/// "-1" for "-1.0" and "-1,00". Any other field stays as it is.
std::string_view without_zero_decimals(std::string_view field);

bool is_web_address(std::string_view field);

/// Yes or no, as people and spreadsheets write it: `1`, `0.00`, `TRUE`, `FALSCH`, `yes`.
std::optional<bool> to_flag(std::string_view field);

/// The label that a field stands for: itself, unless it is `="007"` as Excel needs it, or `7.000000` as im2rec writes.
std::string_view label_in(std::string_view field);

}  // namespace tessera::list
