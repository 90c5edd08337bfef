// Images by their paths. A folder that cannot be read, or has none, is an `InputError`.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tessera {

struct ImageFile {
  std::string path;
  std::string class_name;  ///< Empty if nothing says.
  std::string camera;      ///< Likewise.
};

/// Found, ordered and named as a `folder` set's are, but with those that lie in `folder` itself.
std::vector<ImageFile> images_in_folder(const std::filesystem::path& folder);

}  // namespace tessera
