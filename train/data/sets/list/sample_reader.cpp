#include <algorithm>

#include <tessera/train/data/sets/list/sample_reader.h>

namespace tessera::list {

bool SampleReader::next() {
  while (row_.next()) {
    if (row_.number() < layout_.first_line || row_.fields() == layout_.header) continue;  // joined lists repeat it
    fields_ = row_.fields();
    if (layout_.separator == blanks) rejoin_path(fields_, layout_.path_column, row_.line());
    if (is_comment()) continue;
    const bool may_be_ragged = hints_.label.name || !hints_.has_labels;
    if (fields_.size() > layout_.columns && !may_be_ragged) {
      row_.place().fail(
          "{} has {} fields, but the table has {}. Put a path or label that holds the separator in quotes, or set "
          "{}.label_column.",
          excerpt(row_.line()), fields_.size(), layout_.columns, hints_.key);
    }
    fields_.resize(std::max({fields_.size(), layout_.path_column + 1, layout_.label_column + 1}));
    return true;
  }
  return false;
}

/// A label or a file's name may begin with '#' too, and without paths nothing tells the two apart.
bool SampleReader::is_comment() const {
  if (!layout_.has_paths || !trimmed(row_.line()).starts_with('#')) return false;
  return row_.line().starts_with("# ") || layout_.path_column >= fields_.size() ||
         !hints_.exists(fields_[layout_.path_column]);
}

const std::string& SampleReader::path() const {
  const std::string& path = fields_[layout_.path_column];
  if (path.empty() || (layout_.has_extensions && !has_image_extension(path) && !hints_.exists(path))) {
    fail_to_find("image's path", layout_.path_column);
  }
  return path;
}

std::string_view SampleReader::label() const {
  const std::string_view label = label_in(fields_[layout_.label_column]);
  if (label.empty()) fail_to_find("label", layout_.label_column);
  if (label.find('\n') != std::string_view::npos) row_.place().fail("the label {} spans lines", excerpt(label));
  return label;
}

std::string SampleReader::camera(size_t column) const {
  const std::string_view camera = column < fields_.size() ? without_zero_decimals(label_in(fields_[column])) : "";
  if (camera.empty()) fail_to_find("camera", column);
  const std::optional<int64_t> number = to_integer(camera);
  return number ? std::to_string(*number) : std::string(camera);
}

void SampleReader::fail_to_find(std::string_view what, size_t column) const {
  row_.place().fail("{} has no {} in column {}", excerpt(row_.line()), what, column + 1);
}

}  // namespace tessera::list
