#include <algorithm>

#include <tessera/core/threads.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/evaluation/overlap.h>
#include <tessera/train/evaluation/retrieval_metrics.h>
#include <tessera/train/files/strings.h>

namespace tessera {
namespace {

constexpr std::string_view recall_prefix = "recall_at_";
constexpr int64_t no_number = -1;

int64_t as_number(const Fingerprint& fingerprint) { return static_cast<int64_t>(fingerprint.value() >> 1); }

}  // namespace

std::string recall_name(int64_t k) { return text("{}{}", recall_prefix, k); }

bool add_retrieval_metric(RetrievalOptions& options, const std::string& metric) {
  const auto k = metric.starts_with(recall_prefix) ? to_integer(metric.substr(recall_prefix.size())) : std::nullopt;
  if (k && *k > 0 && metric == recall_name(*k)) {
    options.ks.push_back(*k);
  } else if (metric == "map") {
    options.map = true;
  } else if (metric == "map_at_r") {
    options.map_at_r = true;
  } else {
    return false;
  }
  return true;
}

std::vector<std::string> retrieval_figures(const RetrievalOptions& options) {
  std::vector<std::string> names;
  std::ranges::transform(options.ks, std::back_inserter(names), recall_name);
  if (options.map) names.emplace_back("map");
  if (options.map_at_r) names.emplace_back("map_at_r");
  if (!names.empty()) names.emplace_back("unmatched_queries");
  return names;
}

Metrics retrieval_metrics(const Retrieval& found, const RetrievalOptions& options) {
  Metrics metrics{{"unmatched_queries", found.left_out}};
  for (const auto& [k, recall] : found.recall) metrics[recall_name(k)] = recall;
  if (options.map) metrics["map"] = found.map;
  if (options.map_at_r) metrics["map_at_r"] = found.map_at_r;
  return metrics;
}

Tensor camera_numbers(int64_t count, const OriginOf& origin_of) {
  if (count == 0 || origin_of(0).camera.empty()) return {};
  std::vector<int64_t> numbers(count);
  for (int64_t sample = 0; sample < count; ++sample) {
    const std::string camera = origin_of(sample).camera;
    numbers[sample] = camera.empty() ? no_number : as_number(Fingerprint().add(camera));
  }
  return from_values(numbers);
}

Tensor file_numbers(int64_t count, const OriginOf& origin_of) {
  std::vector<int64_t> numbers(count);
  parallel_for(count, 4096, [&](int64_t begin, int64_t end) {
    std::string file;  // an archive holds sample after sample, and is asked about once
    Fingerprint of_file;
    for (int64_t sample = begin; sample < end; ++sample) {
      const SampleOrigin origin = origin_of(sample);
      if (origin.file != file) {
        file = origin.file;
        const std::optional<uint64_t> key = file_key({file});
        of_file = key ? Fingerprint().add(*key) : Fingerprint().add(file);
      }
      numbers[sample] = file.empty() ? no_number : as_number(Fingerprint(of_file).add(origin.part));
    }
  });
  return from_values(numbers);
}

}  // namespace tessera
