#include <algorithm>

#include <tessera/train/metrics/loading.h>

namespace tessera {

LoaderOptions evaluation_loading(const Dataset& samples, const RunConfig& config, Device device, const Group& group) {
  return {.batch_size = std::min(config.eval.batch_size.value_or(config.samples_per_pass()), samples.size()),
          .device = device,
          .training = false,
          .rank = group.rank(),
          .ranks = group.size(),
          .workers = config.data.shared.workers};
}

}  // namespace tessera
