#include <algorithm>
#include <utility>

#include <tessera/train/data/sets/list/locator.h>
#include <tessera/train/data/sets/list/path_list.h>
#include <tessera/train/files/charsets.h>

namespace tessera::list {
namespace {

/// As opposed to "cat 1.jpg" or "1.jpg,cat". A space after a slash is part of the path.
bool stands_alone(const ImageFile& image) {
  const size_t separator = image.path.find_first_of(" \t,;|");
  return separator == std::string::npos || (image.path[separator] == ' ' && image.path.find('/') < separator);
}

/// Joined lists repeat it.
bool is_usual_heading(const std::string& line) { return lowercase(line) == "id" || !path_headings({line}).empty(); }

/// Reads the lines as whole paths or ids, until that proves wrong.
class PathLines {
 public:
  PathLines(const TextFile& file, Locator locator, bool has_ids) : locator_(std::move(locator)), has_ids_(has_ids) {
    if (has_ids) locator_.look_for_ids();
    int doubt = 100;  // so many lines may come before the first that is found
    for (LineReader lines(file); doubt > 0 && lines.next_filled();) {
      const std::string path = path_on(lines.line());
      const std::optional<std::string> image = find(path);
      if (!image && (path.empty() || path.starts_with('#') || is_usual_heading(path))) continue;
      found_ = found_ || image;
      if (!found_) {
        --doubt;
        if (is_table_row(path)) {
          images_.clear();
          return;
        }
        if (images_.empty() && is_heading(path)) continue;
      }
      if (images_.empty()) first_ = lines.place();
      images_.push_back({image.value_or(path)});
    }
  }

  bool found_any() const { return found_; }

  /// If none is found, says so of the first, unless the reader of tables can say more.
  std::vector<ImageFile> take() {
    if (found_) return std::move(images_);
    if (images_.empty() || !std::ranges::all_of(images_, stands_alone)) return {};
    first_.fail("{}", locator_.explain_absence(images_.front().path));
  }

 private:
  /// Until a path has stood alone, the "#red" of "1.jpg #red" may be a label.
  std::string_view without_comment(std::string_view line) const {
    for (size_t hash = line.find('#', 1); hash != std::string_view::npos; hash = line.find('#', hash + 1)) {
      const std::string_view before = trimmed(line.substr(0, hash));
      if (before.size() == hash || !(found_ || line.substr(hash).starts_with("# "))) continue;
      if (has_image_extension(before) || find(std::string(before))) return find(std::string(line)) ? line : before;
    }
    return line;
  }

  /// Without the quotes and the empty cells that a spreadsheet adds.
  std::string path_on(std::string_view line) const {
    line = without_comment(trimmed(line));
    const std::string_view filled = line.substr(0, line.find_last_not_of(" \t,;") + 1);
    if (filled.size() < line.size() && !find(std::string(line))) line = filled;
    if (line.size() > 2 && line.starts_with('"') && line.ends_with('"')) line = line.substr(1, line.size() - 2);
    std::string path(line);
    locator_.localize(path);
    return path;
  }

  std::optional<std::string> find(const std::string& path) const {
    if (const std::optional<std::filesystem::path> file = locator_.find(path)) return file->string();
    std::error_code absent;
    return std::filesystem::is_regular_file(path, absent) ? std::optional(path) : std::nullopt;
  }

  /// Whether a path ends before the line does, or one that exists begins inside it.
  bool is_table_row(const std::string& line) const {
    constexpr int probed_fields = 16;
    size_t at = 0;
    for (int field = 0; field < probed_fields; ++field, ++at) {
      at = line.find_first_of(" \t,;|\"", at);
      if (at == std::string::npos) break;
      if (has_image_extension(line.substr(0, at)) || locator_.find(line.substr(at + 1))) return true;
    }
    return false;
  }

  /// Titles may be many, but only one single word is no path. An id has digits.
  bool is_heading(const std::string& line) {
    if (has_image_extension(line)) return false;
    if (!stands_alone({line})) return true;
    if (has_ids_ && line.find_first_of("0123456789") != std::string::npos) return false;
    return !std::exchange(has_heading_, true);
  }

  Locator locator_;
  bool has_ids_;
  std::vector<ImageFile> images_;
  config::Place first_;
  bool has_heading_ = false;
  bool found_ = false;
};

}  // namespace

std::vector<ImageFile> images_on_lines(const ListOptions& options) {
  const TextFile file(options.path.path, {{}, options.encoding.value_or(""), text("{}.encoding", list_key)});
  const Locator locator(options.path.path, options.root.path, list_key);
  PathLines paths(file, locator, /*has_ids=*/false);
  if (paths.found_any()) return paths.take();
  PathLines ids(file, locator, /*has_ids=*/true);
  return ids.found_any() ? ids.take() : paths.take();
}

}  // namespace tessera::list
