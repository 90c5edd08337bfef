#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace tessera {

/// Figures by name, such as "loss" or "top1". Shares lie in [0, 1].
using Metrics = std::map<std::string, double>;

/// Whether the figure `name` counts samples that the others leave out, as "unmatched_queries" does.
bool counts_left_out(std::string_view name);

/// "0.9012", or "6" for a count.
std::string format_figure(std::string_view name, double value);

/// "loss 1.2345  top1 0.9012". A count of 0 is left out.
std::string to_string(const Metrics& metrics);

enum class Split { train, eval };

/// One line of `metrics.jsonl`.
struct MetricsRecord {
  int64_t step = 0;
  Split split = Split::train;
  Metrics values;
};

/// A flat JSON object, without a line end. A value that is not finite is null.
std::string to_json(const MetricsRecord& record);

/// Does nothing after `suppress_metrics`.
void append_record(const std::filesystem::path& path, const MetricsRecord& record);

/// Drops the lines after those of `step` and `split`, in the order that a run writes them, and a line that a crash cut
/// short. A resumed run then lists each step once. `visit` sees each record that stays.
void drop_records_after(const std::filesystem::path& path, int64_t step, Split split,
                        const std::function<void(const MetricsRecord&)>& visit = {});

}  // namespace tessera
