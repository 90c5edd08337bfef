#pragma once

#include <tessera/train/data/sets/list/list.h>

namespace tessera::list {

/// The images of a text that has a path or an id on each line, with comments anywhere and perhaps a heading. Nothing
/// if it is a table. A path that is not found where a list's paths start may start at the working folder, as those
/// that `find` prints do. One that is not found at all is kept, unless none of the first ones is.
std::vector<ImageFile> images_on_lines(const ListOptions& options);

}  // namespace tessera::list
