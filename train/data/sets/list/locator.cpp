#include <algorithm>
#include <cstdlib>

#include <tessera/core/error.h>
#include <tessera/train/data/sets/list/columns.h>
#include <tessera/train/data/sets/list/locator.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/strings.h>

namespace tessera::list {
namespace {

namespace fs = std::filesystem;

bool is_absolute(std::string_view path) {
  return path.starts_with('/') || (path.size() > 2 && path.substr(1, 2) == ":/");
}

bool is_file(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent);
}

/// "a/b/c/abcd" for "abcd". A shorter id stays as it is.
std::string nested(const std::string& id) {
  const size_t name = id.rfind('/') + 1;
  if (id.size() < name + 3) return id;
  return text("{}{}/{}/{}/{}", id.substr(0, name), id.substr(name, 1), id.substr(name + 1, 1), id.substr(name + 2, 1),
              id.substr(name));
}

}  // namespace

Locator::Locator(const fs::path& list, const fs::path& root, std::string key)
    : root_(root.empty() ? list.parent_path() : root), root_given_(!root.empty()), key_(std::move(key)) {}

void Locator::localize(std::string& path) const {
  std::ranges::replace(path, '\\', '/');
  if (path.starts_with(foreign_start_)) path.erase(0, foreign_start_.size());
  const char* home = path.starts_with("~/") ? std::getenv("HOME") : nullptr;
  if (home != nullptr) path.replace(0, 1, home);
}

void Locator::learn_from(std::string path) {
  constexpr size_t longest_path = 4096;
  localize(path);
  if (!root_given_ || !foreign_start_.empty() || !is_absolute(path) || path.size() > longest_path || find(path)) return;
  for (size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (is_absolute(path.substr(slash + 1)) || !find(path.substr(slash + 1))) continue;
    foreign_start_ = path.substr(0, slash + 1);
    return;
  }
}

std::optional<fs::path> Locator::find(const std::string& path) const {
  if (std::optional<fs::path> file = find_file(path)) return file;
  if (!has_ids_ || path.empty() || has_image_extension(path) || is_web_address(path)) return std::nullopt;
  const std::string stems[] = {path, nested(path)};
  for (const char* extension : {".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".PNG", ".webp", ".tif", ".tiff", ".bmp",
                                ".gif", ".avif", ".pgm", ".ppm"}) {
    for (const std::string& stem : stems) {
      if (std::optional<fs::path> file = find_file(stem + extension)) return file;
    }
  }
  return std::nullopt;
}

bool Locator::learn_storage_from(const std::string& path) {
  const std::optional<fs::path> file = find(path);
  if (file && !find_file(path)) {
    id_extension_ = file->extension();
    ids_are_nested_ = !find_file(path + id_extension_);
  }
  return file.has_value();
}

fs::path Locator::guess(const std::string& path) const {
  return resolve(has_image_extension(path) ? path : (ids_are_nested_ ? nested(path) : path) + id_extension_);
}

std::optional<fs::path> Locator::find_file(const std::string& path) const {
  if (is_file(resolve(path))) return resolve(path);
  if (is_ascii(path)) return std::nullopt;
  fs::path found = root_;
  for (const fs::path& part : fs::path(path)) {
    const std::string spellings[] = {part.string(), to_nfc(part.string()), to_nfd(part.string())};
    const auto* const existing = std::ranges::find_if(spellings, [&](const std::string& name) {
      std::error_code absent;
      return fs::exists(found / name, absent);
    });
    if (existing == std::end(spellings)) return std::nullopt;
    found /= *existing;
  }
  return is_file(found) ? std::optional(found) : std::nullopt;
}

std::string Locator::explain_absence(const std::string& path) const {
  const bool is_id = has_ids_ && !has_image_extension(path) && !is_web_address(path);
  const std::string problem = (is_id ? "found no image for " : "cannot open ") + excerpt(path);
  if (is_web_address(path)) {
    const std::string by_ids = root_given_ ? text("Nor do the first rows have the id of an image in '{}'.", root_)
                                           : text("If the list also has ids, set {}.root to their images.", key_);
    return text("{}: it is a web address, and images must be files. {}", problem, by_ids);
  }
  if (!is_absolute(path) && is_file(path)) {
    return text("{} (it is in the working folder). Set {}.root=.", problem, key_);
  }
  if (root_given_ && is_absolute(path)) return text("{} (nor is its end found in '{}')", problem, root_);
  if (root_given_) return text("{} (looked in '{}')", problem, root_);
  return text("{}{}. Set {}.root if the images lie elsewhere.", problem,
              is_absolute(path) ? "" : " (looked beside the list)", key_);
}

}  // namespace tessera::list
