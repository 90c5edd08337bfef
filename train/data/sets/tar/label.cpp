#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include <tessera/core/error.h>
#include <tessera/train/data/sets/tar/label.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/strings.h>

namespace tessera::tar {
namespace {

using Json = nlohmann::json;

/// Python writes NaN and Infinity, which JSON does not have. They become null.
std::string strict_json(std::string_view file) {
  std::string json;
  for (bool quoted = false; !file.empty();) {
    size_t length = quoted && file.front() == '\\' ? 2 : 1;
    std::string_view piece = file.substr(0, length);
    quoted = quoted != (piece == "\"");
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!quoted && file.starts_with(word)) piece = "null", length = word.size();
    }
    json += piece;
    file.remove_prefix(std::min(length, file.size()));
  }
  return json;
}

const Json& field_of(const Json& object, const std::string& field) {
  require<InputError>(object.is_object(), "it has a JSON {} where an object with the field {} is needed",
                      object.type_name(), excerpt(field));
  if (object.contains(field)) return object[field];
  const size_t dot = field.find('.');
  if (object.contains(field.substr(0, dot))) return field_of(object[field.substr(0, dot)], field.substr(dot + 1));
  std::string fields;
  for (const auto& entry : object.items()) fields += (fields.empty() ? "" : ", ") + entry.key();
  fail<InputError>("it has no field {} among {}", excerpt(field), excerpt(fields));
}

}  // namespace

std::optional<std::string> label_in_text(std::string_view file) {
  constexpr std::string_view byte_order_mark = "\uFEFF";
  constexpr size_t longest = 4096;
  if (file.starts_with(byte_order_mark)) file.remove_prefix(byte_order_mark.size());
  file.remove_prefix(std::min(file.find_first_not_of(" \t\r\n"), file.size()));
  const std::string_view label = trimmed(file.substr(0, file.find_last_not_of(" \t\r\n") + 1));
  require<InputError>(!label.empty(), "the label is empty");
  require<InputError>(label.size() <= longest, "the label is longer than {} bytes", longest);
  if (valid_utf8_prefix(label) < label.size() || std::ranges::any_of(label, [](uint8_t byte) { return byte < ' '; })) {
    fail<InputError>("a label is one line of UTF-8, but this is {}", excerpt(label));
  }
  return label == "-1" ? std::nullopt : std::optional<std::string>(label);
}

std::optional<std::string> label_in_json(std::string_view file, const std::string& field) {
  Json json = Json::parse(file, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) json = Json::parse(strict_json(file), nullptr, /*allow_exceptions=*/false);
  require<InputError>(!json.is_discarded(), "it is not JSON in UTF-8");
  const Json& value = field_of(json, field);
  if (value.is_null()) return std::nullopt;
  if (value.is_string()) return label_in_text(value.get_ref<const std::string&>());
  if (value.is_number_integer() || value.is_boolean()) return label_in_text(value.dump());
  // A table's column of whole numbers turns into floats as soon as one is missing.
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number == std::floor(number) && std::abs(number) < 0x1p53) {
    return label_in_text(std::to_string(static_cast<int64_t>(number)));
  }
  fail<InputError>("its field {} is {}, but a label is a text or a whole number", excerpt(field),
                   value.is_number() ? value.dump() : text("an {}", value.type_name()));
}

}  // namespace tessera::tar
