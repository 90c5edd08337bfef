// Sets for re-identification keep an image's class and camera in its name, as in Market-1501's 0002_c1s1_000451_03.jpg.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tessera {

namespace config {
class Section;
}

/// The value of `camera` and of `class_from` that asks for this.
inline constexpr char from_file_name[] = "file_name";

/// What precedes the first '_' of the name at the end of `path`: "0002". Throws `InputError` if nothing does.
std::string_view class_in_file_name(std::string_view path);

/// The number after that "_c": "1". Throws `InputError` if there is none.
std::string camera_in_file_name(std::string_view path);

/// Gives a section the keys `class_from` and `camera`, for images that no list describes.
void describe_file_names(config::Section& section, std::string& class_from, std::optional<std::string>& camera);

}  // namespace tessera
