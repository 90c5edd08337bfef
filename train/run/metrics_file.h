#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include <tessera/train/metrics/metrics.h>

namespace tessera {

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
