#include <tessera/core/error.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/sets/file_names.h>
#include <tessera/train/files/strings.h>

namespace tessera {
namespace {

std::string_view last_name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

std::string_view class_in_file_name(std::string_view path) {
  const std::string_view name = last_name_of(path);
  const size_t end = name.find('_');
  require<InputError>(end != 0 && end != std::string_view::npos,
                      "class_from is file_name, but '{}' is not named as CLASS_..., such as 0002_c1s1.jpg", path);
  return name.substr(0, end);
}

std::string camera_in_file_name(std::string_view path) {
  const std::string_view name = last_name_of(path);
  const std::string_view rest = name.substr(name.find('_') + 1);
  const bool is_marked = rest.size() < name.size() && (rest.starts_with('c') || rest.starts_with('C'));
  const std::string_view digits = is_marked ? rest.substr(1, rest.find_first_not_of("0123456789", 1) - 1) : "";
  const std::optional<int64_t> number = to_integer(digits);
  require<InputError>(number.has_value(),
                      "camera is file_name, but '{}' is not named as CLASS_cCAMERA..., such as 0002_c1s1.jpg", path);
  return std::to_string(*number);
}

void describe_file_names(config::Section& section, std::string& class_from, std::optional<std::string>& camera) {
  section.key("class_from", class_from, "With `file_name`, the class of `0002_c1s1.jpg` is `0002`, wherever it lies.")
      .one_of({"folder", from_file_name})
      .operational();
  section.key("camera", camera, "For retrieval across cameras: `file_name` takes 1 from `0002_c1s1.jpg`.")
      .one_of({from_file_name})
      .operational();
}

}  // namespace tessera
