#pragma once

#include <tessera/train/data/options.h>
#include <tessera/train/data/sets/folder.h>
#include <tessera/train/data/sets/list/selection.h>

namespace tessera {

struct ListOptions {
  config::Path path;
  config::Path root;  ///< If empty, the list's folder.
  list::ColumnChoice path_column;
  list::ColumnChoice label_column;
  std::optional<std::string> encoding;
  AugmentOptions augment;
  list::Selection select;
  std::vector<std::string> ignore_labels;
  list::ColumnChoice camera;  ///< Or "file_name".
};

/// A text file with an image's path and its label in each row. Samples keep its order.
DatasetPointer open_list(const ListOptions& options, const DatasetContext& context);

/// What the keys of a list outside a config begin with, on a command line and in messages.
inline constexpr char list_key[] = "list";

enum class ListLabels { read, ignored };

/// The images of such a list. One whose labels are ignored need not have any.
std::vector<ImageFile> images_in_list(const ListOptions& options, ListLabels labels);

void describe(config::Section& section, ListOptions& options);
/// Only the keys that say how to read a list.
void describe_reading(config::Section& section, ListOptions& options);

}  // namespace tessera
