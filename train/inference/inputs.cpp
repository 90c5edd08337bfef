#include <algorithm>

#include <tessera/train/data/list/columns.h>
#include <tessera/train/data/list/locator.h>
#include <tessera/train/files/text_file.h>
#include <tessera/train/files/unicode.h>
#include <tessera/train/inference/inputs.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

/// Nothing unless the first line, or the one below a heading, is a path alone. A path that is not found beside the list
/// starts at the working folder, as those that `find` prints do.
std::vector<ImageFile> images_on_lines(const ListOptions& list) {
  const TextFile file(list.path.path, {{}, list.encoding.value_or(""), text("{}.encoding", list_key)});
  const list::Locator locator(list.path.path, list.root.path, list_key);
  std::vector<ImageFile> images;
  bool has_heading = false;
  for (LineReader lines(file); lines.next_filled();) {
    std::string path(trimmed(lines.line()));
    if (path.size() > 2 && path.starts_with('"') && path.ends_with('"')) path = path.substr(1, path.size() - 2);
    locator.localize(path);
    path = locator.find(path).value_or(path);
    std::error_code absent;
    if (!images.empty() || fs::is_regular_file(path, absent)) {
      images.push_back({path});
    } else if (list::has_image_extension(path) && path.find_first_of(" \t,;|") == std::string::npos) {
      lines.place().fail("{}", locator.explain_absence(path));
    } else if (list::has_image_extension(path) || std::exchange(has_heading, true)) {
      break;
    }
  }
  return images;
}

}  // namespace

std::vector<ImageFile> image_files_of(const fs::path& path, ListOptions reading, ListLabels labels) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  require<InputError>(!error, "{}: cannot open it: {}", path, error.message());
  if (fs::is_directory(status)) return images_in_folder(path);
  constexpr std::string_view of_lists[] = {".txt", ".lst", ".csv", ".tsv"};
  if (std::ranges::count(of_lists, lowercase(path.extension().string())) == 0) return {{path}};
  reading.path = {path};
  std::vector<ImageFile> images = images_on_lines(reading);
  return images.empty() ? images_in_list(reading, labels) : images;
}

}  // namespace tessera
