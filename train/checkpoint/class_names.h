#pragma once

#include <functional>
#include <string_view>

#include <tessera/train/checkpoint/manifest.h>

namespace tessera {

/// Whether some class has a name other than its number.
bool has_class_names(const Dataset& dataset);

/// Hands `write` a line for each class, in pieces. In a name, a backslash is written `\\`, a line end `\n`, and
/// another control or a byte that is not UTF-8 as in `\x0d`.
void write_class_names(const Dataset& dataset, const std::function<void(std::string_view)>& write);

/// The same for each token of the set's vocabulary.
void write_vocabulary(const Dataset& dataset, const std::function<void(std::string_view)>& write);

/// A set without samples that has the layout and classes of `data`, named by such `lines`, or by number if there are
/// none. Its vocabulary is `tokens`, likewise.
DatasetPointer dataset_outline(std::string source, const DataRecord& data, std::string_view lines = {},
                               std::string_view tokens = {});

}  // namespace tessera
