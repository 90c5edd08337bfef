#include <algorithm>
#include <mutex>

#include <sys/stat.h>

#include <tessera/core/log.h>
#include <tessera/core/threads.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/evaluation/overlap.h>

namespace tessera {
namespace {

constexpr int64_t large_set = 100'000;

/// Stands for "cat/1.jpg" of "photos/cat/1.jpg".
uint64_t name_key(const SampleOrigin& origin) {
  const std::string_view path = origin.file;
  const size_t start = path.substr(0, path.rfind('/')).rfind('/') + 1;  // 0 if there is no such slash
  return Fingerprint().add(path.substr(start)).add(origin.part).value();
}

/// What `pick` gives for the samples of `set`, where it gives anything, sorted.
template <class Value>
std::vector<Value> collect_sorted(const Dataset& set, const std::function<std::optional<Value>(int64_t)>& pick) {
  std::vector<Value> all;
  std::mutex mutex;
  parallel_for(set.size(), 4096, [&](int64_t begin, int64_t end) {
    std::vector<Value> own;
    for (int64_t index = begin; index < end; ++index) {
      if (const std::optional<Value> value = pick(index)) own.push_back(*value);
    }
    const std::scoped_lock lock(mutex);
    all.insert(all.end(), own.begin(), own.end());
  });
  std::ranges::sort(all);
  return all;
}

bool lies_in_files(const Dataset& set) { return set.size() > 0 && !set.origin(0).file.empty(); }

}  // namespace

std::optional<uint64_t> file_key(const SampleOrigin& origin) {
  struct stat status{};
  if (::stat(origin.file.c_str(), &status) != 0) return std::nullopt;
  return Fingerprint().add(status.st_dev).add(status.st_ino).add(origin.part).value();
}

std::vector<int64_t> shared_samples(const Dataset& set, const Dataset& other, Effort effort) {
  if (!lies_in_files(set) || !lies_in_files(other)) return {};
  const bool by_name = effort == Effort::quick && other.size() > large_set;
  std::vector<uint64_t> names;
  if (by_name) names = collect_sorted<uint64_t>(set, [&](int64_t index) { return name_key(set.origin(index)); });
  const std::vector<uint64_t> files = collect_sorted<uint64_t>(other, [&](int64_t index) {
    const SampleOrigin origin = other.origin(index);
    return !by_name || std::ranges::binary_search(names, name_key(origin)) ? file_key(origin) : std::nullopt;
  });
  if (files.empty()) return {};
  return collect_sorted<int64_t>(set, [&](int64_t index) {
    const std::optional<uint64_t> file = file_key(set.origin(index));
    return file && std::ranges::binary_search(files, *file) ? std::optional(index) : std::nullopt;
  });
}

void warn_of_overlap(const Dataset& training, std::span<const EvaluationSet> sets, Effort effort) {
  for (const EvaluationSet& set : sets) {
    const auto compare_with = [&](const Dataset& other, std::string_view name, std::string_view effect) {
      const std::vector<int64_t> shared = shared_samples(*set.samples, other, effort);
      if (shared.empty()) return;
      log_warning(
          "{} of the {} samples of {} are also in {}, such as '{}'. The same file is listed or linked more than "
          "once, {}.",
          shared.size(), set.samples->size(), set.place.key, name, set.samples->origin(shared.front()).file, effect);
    };
    compare_with(training, "data.train", "so the figures will be too good");
    if (set.gallery) compare_with(*set.gallery, "its gallery", "and a query's own file is left out of its search");
  }
}

}  // namespace tessera
