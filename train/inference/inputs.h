#pragma once

#include <tessera/train/data/list/list.h>

namespace tessera {

/// What a path on a command line stands for: the images of a folder; those of a list, which may also have just a path
/// on each line; or else the one file. `reading` says how to read a list, whatever its own `path` is.
std::vector<ImageFile> image_files_of(const std::filesystem::path& path, ListOptions reading, ListLabels labels);

}  // namespace tessera
