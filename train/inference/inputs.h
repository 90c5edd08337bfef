#pragma once

#include <tessera/train/data/image_files.h>

namespace tessera {

/// What a path on a command line stands for: the images of a folder; those of a list, which may also have just a path
/// on each line; or else the one file.
std::vector<ImageFile> image_files_of(const std::filesystem::path& path);

}  // namespace tessera
