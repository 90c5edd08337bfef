#include <charconv>

#include <nlohmann/json.hpp>
#include <zlib.h>

#include <tessera/train/checkpoint/manifest.h>

namespace tessera {
namespace {

using Json = nlohmann::json;

std::string dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

/// Of the compact form with sorted keys, so that it does not depend on white space.
uint32_t checksum_of(const Json& json) { return extend_crc32(0, dump(json, -1)); }

// Many JSON readers round integers above 2^53, so the fingerprint is written as text.
uint64_t parse_hexadecimal(const std::string& digits) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  require(error == std::errc() && end == digits.data() + digits.size(), "the fingerprint is not hexadecimal");
  return value;
}

DType parse_dtype(const std::string& name) {
  for (int code = 0; code <= static_cast<int>(DType::boolean); ++code) {
    if (to_string(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  fail("the samples' type is unknown");
}

FileRecord parse_file(const Json& json) {
  FileRecord file{.name = json.at("name"), .bytes = json.at("bytes"), .crc32 = json.at("crc32")};
  require(file.name.find('/') == std::string::npos, "it names a file outside its folder");
  if (json.contains("classes")) {
    file.first_class = json["classes"].at(0);
    file.end_class = json["classes"].at(1);
    require(0 <= file.first_class && file.first_class < file.end_class, "a shard has no classes");
  }
  return file;
}

Manifest parse_fields(const Json& json) {
  const Json& data = json.at("data");
  const Json& generator = json.at("generator");
  Manifest manifest{
      .step = json.at("step"),
      .recipe = json.at("recipe"),
      .data = {.fingerprint = parse_hexadecimal(data.at("fingerprint")),
               .samples = data.at("samples"),
               .classes = data.at("classes"),
               .layout = {.shape = data.at("shape"), .dtype = parse_dtype(data.at("dtype"))}},
      .generator = {.seed = generator.at("seed"), .purpose = generator.at("purpose"), .step = generator.at("step")},
      .conv_plans = json.at("conv_plans"),
  };
  require(manifest.step >= 0 && manifest.data.classes >= 0, "it has a negative count");
  for (const Json& file : json.at("files")) manifest.files.push_back(parse_file(file));
  return manifest;
}

}  // namespace

uint32_t extend_crc32(uint32_t crc, std::string_view bytes) {
  // For a null pointer, which an empty view may have, zlib starts over.
  return bytes.empty() ? crc : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string to_json(const Manifest& manifest) {
  const DataRecord& data = manifest.data;
  const RandomKey& key = manifest.generator;
  Json json{
      {"format", checkpoint_format},
      {"step", manifest.step},
      {"recipe", manifest.recipe},
      {"data",
       {{"fingerprint", text("{:016x}", data.fingerprint)},
        {"samples", data.samples},
        {"classes", data.classes},
        {"shape", data.layout.shape},
        {"dtype", to_string(data.layout.dtype)}}},
      {"generator", {{"seed", key.seed}, {"purpose", key.purpose}, {"step", key.step}}},
      {"conv_plans", manifest.conv_plans},
      {"files", Json::array()},
  };
  for (const FileRecord& file : manifest.files) {
    Json& entry = json["files"].emplace_back(Json{{"name", file.name}, {"bytes", file.bytes}, {"crc32", file.crc32}});
    if (file.end_class > file.first_class) entry["classes"] = {file.first_class, file.end_class};
  }
  json["crc32"] = checksum_of(json);
  return dump(json, 2) + '\n';
}

Manifest parse_manifest(std::string_view json, const std::string& source) {
  try {
    bool all_integers = true;  // to convert a huge real number to one is undefined
    Json parsed = Json::parse(json, [&](int depth, Json::parse_event_t, Json& value) {
      require(depth <= 16, "it is nested too deeply");
      all_integers = all_integers && !value.is_number_float();
      return true;
    });
    require(parsed.at("format").is_number_integer(), "its format is not an integer");
    const int64_t format = parsed.at("format");
    require<InputError>(
        format <= checkpoint_format,
        "{}: the checkpoint has format {}, but this release reads up to format {}. Use a newer Tessera.", source,
        format, checkpoint_format);
    require(all_integers, "it has a number that is not an integer");
    const uint32_t checksum = parsed.at("crc32");
    parsed.erase("crc32");
    require(checksum == checksum_of(parsed), "it does not match its checksum");
    return parse_fields(parsed);
  } catch (const InputError&) {
    throw;
  } catch (const Json::parse_error& error) {
    fail<DamagedCheckpoint>("{}: it is not JSON at byte {}", source, error.byte);
  } catch (const std::exception& error) {
    fail<DamagedCheckpoint>("{}: {}", source, error.what());
  }
}

}  // namespace tessera
