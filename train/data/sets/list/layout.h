// How a list of images is laid out, as far as its first rows tell.
#pragma once

#include <functional>

#include <tessera/train/data/sets/list/columns.h>
#include <tessera/train/files/rows.h>

namespace tessera::list {

/// How many rows are looked at.
inline constexpr size_t sampled_rows = 50;

struct Layout {
  char separator = ',';
  Fields header;       ///< Empty if there is none.
  int first_line = 1;  ///< Of the data.
  size_t columns = 0;
  size_t path_column = 0;
  size_t label_column = 0;
  bool has_paths = true;       ///< A table of labels has none.
  bool has_extensions = true;  ///< Whether the paths end as those of images do.
};

struct Hints {
  std::string key;  ///< The set's place in the config.
  ColumnChoice path;
  ColumnChoice label;
  std::function<bool(const std::string& path)> exists;
  bool has_labels = true;               ///< If not, the column of paths stands in for theirs.
  std::vector<ColumnChoice> selecting;  ///< The columns that choose rows, or name cameras.
  std::string root;                     ///< As the config gives it, for messages.
  bool has_ids = false;                 ///< Whether `exists` also finds images by their ids.
};

/// Whether the first rows have anything that ends as a local image does, or exists.
bool names_files(const TextFile& file, const Hints& hints);

/// Throws `InputError` if the text is no list of images, or could be read in several ways.
Layout find_layout(const TextFile& file, const Hints& hints);

/// Where blanks separate the fields of `line`, they also cut a path with spaces apart. This mends the one that begins
/// at the field `first`, up to its extension.
void rejoin_path(Fields& fields, size_t first, std::string_view line);

}  // namespace tessera::list
