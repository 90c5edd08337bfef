#include <nlohmann/json.hpp>

#include <tessera/core/error.h>
#include <tessera/train/files/text_file.h>
#include <tessera/train/inference/embedding_record.h>

namespace tessera {
namespace {

constexpr int64_t record_format = 1;

}  // namespace

std::filesystem::path record_path_of(std::filesystem::path npy) { return npy.replace_extension(".tessera.json"); }

std::string to_json(const EmbeddingRecord& record) {
  const Provenance& made = record.provenance;
  const nlohmann::ordered_json object{{"format", record_format},
                                      {"crc32", record.crc32},
                                      {"run", made.run},
                                      {"step", made.step},
                                      {"weights", made.weights},
                                      {"settings", made.settings},
                                      {"flip", made.flip},
                                      {"folder", record.folder.string()},
                                      {"labels", record.labels},
                                      {"cameras", record.cameras},
                                      {"names_crc32", record.names_crc32}};
  return object.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

std::optional<EmbeddingRecord> read_record_of(const std::filesystem::path& npy) {
  const std::filesystem::path path = record_path_of(npy);
  if (std::error_code absent; !std::filesystem::exists(path, absent)) return std::nullopt;
  const TextFile file(path);
  try {
    const nlohmann::json object = nlohmann::json::parse(file.content());
    require<InputError>(object.at("format").get<int64_t>() <= record_format, "{}: a newer Tessera wrote it", path);
    return EmbeddingRecord{
        object.at("crc32"),
        {object.at("run"), object.at("step"), object.at("weights"), object.at("settings"), object.at("flip")},
        object.at("folder").get<std::string>(),
        object.at("labels"),
        object.at("cameras"),
        object.at("names_crc32")};
  } catch (const nlohmann::json::exception&) {
    fail<InputError>("{}: the record is damaged. Embed the images again, or remove it to use '{}' unchecked.", path,
                     npy);
  }
}

}  // namespace tessera
