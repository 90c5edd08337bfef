#include <cmath>
#include <fstream>
#include <optional>

#include <nlohmann/json.hpp>

#include <tessera/core/error.h>
#include <tessera/train/files/file.h>
#include <tessera/train/logging/metrics.h>
#include <tessera/train/logging/quiet.h>

namespace tessera {
namespace {

using Json = nlohmann::ordered_json;

std::optional<MetricsRecord> parse_record(const std::string& line) {
  Json object = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object() || !object["step"].is_number_integer()) return std::nullopt;
  MetricsRecord record{object["step"].get<int64_t>(), object["split"] == "train" ? Split::train : Split::eval};
  for (const auto& [name, value] : object.items()) {
    if (name != "step" && value.is_number()) record.values[name] = value.get<double>();
  }
  return record;
}

}  // namespace

bool counts_left_out(std::string_view name) { return name.ends_with("unmatched_queries"); }

std::string format_figure(std::string_view name, double value) {
  return text("{:.{}f}", value, counts_left_out(name) ? 0 : 4);
}

std::string to_string(const Metrics& metrics) {
  std::string line;
  for (const auto& [name, value] : metrics) {
    if (counts_left_out(name) && value == 0) continue;
    line += text("{}{} {}", line.empty() ? "" : "  ", name, format_figure(name, value));
  }
  return line;
}

std::string to_json(const MetricsRecord& record) {
  Json object{{"step", record.step}, {"split", record.split == Split::train ? "train" : "eval"}};
  for (const auto& [name, value] : record.values) {
    object[name] = counts_left_out(name) && std::isfinite(value) ? Json(std::llround(value)) : Json(value);
  }
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void append_record(const std::filesystem::path& path, const MetricsRecord& record) {
  if (!metrics_suppressed()) File(path, File::Mode::append).write(to_json(record) + '\n');
}

void drop_records_after(const std::filesystem::path& path, int64_t step, Split split,
                        const std::function<void(const MetricsRecord&)>& visit) {
  std::ifstream file(path);
  if (!file.is_open()) return;
  std::string kept;
  for (std::string line; std::getline(file, line);) {
    const std::optional<MetricsRecord> record = parse_record(line);
    if (!record || std::pair(record->step, record->split) > std::pair(step, split)) continue;
    kept += line + '\n';
    if (visit) visit(*record);
  }
  replace_file(path, kept);
}

}  // namespace tessera
