#include <fstream>

#include <nlohmann/json.hpp>

#include <tessera/train/run/file.h>
#include <tessera/train/run/metrics_file.h>
#include <tessera/train/utilities/quiet.h>

namespace tessera {

using Json = nlohmann::ordered_json;

std::string to_json(const MetricsRecord& record) {
  Json object{{"step", record.step}, {"split", record.split == Split::train ? "train" : "eval"}};
  for (const auto& [name, value] : record.values) object[name] = value;
  return object.dump();
}

void append_record(const std::filesystem::path& path, const MetricsRecord& record) {
  if (!metrics_suppressed()) File(path, File::Mode::append).write(to_json(record) + '\n');
}

void drop_records_after(const std::filesystem::path& path, int64_t step, Split split) {
  std::ifstream file(path);
  if (!file.is_open()) return;
  std::string kept;
  for (std::string line; std::getline(file, line);) {
    Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!record.is_object() || !record["step"].is_number()) continue;
    const std::pair position(record["step"].get<int64_t>(), record["split"] == "train" ? Split::train : Split::eval);
    if (position <= std::pair(step, split)) kept += line + '\n';
  }
  replace_file(path, kept);
}

}  // namespace tessera
