#include <algorithm>

#include <tessera/core/log.h>
#include <tessera/core/threads.h>
#include <tessera/train/cli/check/samples.h>
#include <tessera/train/logging/stopwatch.h>

namespace tessera {
namespace {

/// `number * size / count`, without that product, which may overflow.
int64_t spread(int64_t number, int64_t count, int64_t size) {
  return number * (size / count) + number * (size % count) / count;
}

}  // namespace

SampleFaults find_faults(const Dataset& dataset, int64_t most) {
  constexpr int64_t round = 1 << 13;
  constexpr size_t most_listed = 10'000;
  SampleFaults faults{.tried = std::min(most, dataset.size())};
  Cadence progress({.seconds = 10});
  for (int64_t first = 0; first < faults.tried; first += round) {
    std::vector<std::string> found(std::min(round, faults.tried - first));
    parallel_for(std::ssize(found), 16, [&](int64_t begin, int64_t end) {
      std::vector<uint8_t> input(dataset.layout().bytes());
      for (int64_t at = begin; at < end; ++at) {
        try {
          RandomStream random({}, first + at);
          read_checked(dataset, spread(first + at, faults.tried, dataset.size()), random, input);
        } catch (const InputError& fault) {
          found[at] = fault.what();
        }
      }
    });
    for (std::string& fault : found) {
      if (fault.empty()) continue;
      ++faults.count;
      if (faults.first.size() < most_listed) faults.first.push_back(std::move(fault));
    }
    if (!progress.due(first)) continue;
    log_info("Read {} of {} samples of {}", first + found.size(), faults.tried, dataset.source());
    progress.done();
  }
  return faults;
}

}  // namespace tessera
