#pragma once

#include <tessera/train/data/data.h>
#include <tessera/train/data/list/columns.h>

namespace tessera {

struct ListOptions {
  config::Path path;
  config::Path root;  ///< If empty, the list's folder.
  list::ColumnChoice path_column;
  list::ColumnChoice label_column;
  std::optional<std::string> encoding;
  AugmentOptions augment;
};

/// A text file with an image's path and its label in each row. Samples keep its order.
DatasetPointer open_list(const ListOptions& options, const DatasetContext& context);

void describe(config::Section& section, ListOptions& options);

}  // namespace tessera
