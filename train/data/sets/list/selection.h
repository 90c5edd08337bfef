// Lists that hold several parts of a data set, which a column tells apart.
#pragma once

#include <set>

#include <tessera/train/config/values.h>
#include <tessera/train/data/sets/list/layout.h>

namespace tessera::list {

/// The value of `select`: a row is kept if each of these columns has one of its values.
struct Selection {
  struct Condition {
    ColumnChoice column;
    std::vector<std::string> values;
  };

  std::vector<Condition> conditions;
};

void read_scalar(const config::Node& node, const config::Limits& limits, Selection& selection);
config::Node write_scalar(const Selection& selection);
inline std::string scalar_name(const Selection&) { return "columns and values"; }

/// Applies a selection to the rows of one list. What it is given outlives it.
class RowFilter {
 public:
  RowFilter(const Selection& selection, const Layout& layout);

  bool keeps(const Fields& row);
  /// After the last row: throws `InputError` for a column that has none of its values, and warns of a single value
  /// that it lacks.
  void require_values(const std::string& source) const;
  /// Warns if the rows that were kept are of several parts, and no condition chose them so.
  void warn_of_mixed_parts(const std::string& source, const std::string& key) const;

 private:
  struct Column {
    size_t index;
    std::set<std::string> seen;     ///< The first few values, for messages.
    std::set<std::string> matched;  ///< Those of its condition that some row has.

    std::string_view note(const Fields& row);
  };

  void find_split_columns(const Fields& first_row);

  const Selection& selection_;
  const Layout& layout_;
  std::vector<Column> tested_;                 ///< One for each condition.
  std::optional<std::vector<Column>> splits_;  ///< Known from the first row that is kept.
};

}  // namespace tessera::list
