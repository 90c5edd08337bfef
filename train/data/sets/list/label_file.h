#pragma once

#include <tessera/train/data/sets/labels.h>
#include <tessera/train/data/sets/list/columns.h>
#include <tessera/train/files/text_file.h>

namespace tessera::list {

/// The labels of a text that has one in each row: alone, in a table, or in a list of images. They are not yet finished.
/// `key` is the set's place in the config.
TextLabels read_label_file(const TextFile& file, const ColumnChoice& choice, const std::string& key);

}  // namespace tessera::list
