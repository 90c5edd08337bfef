#pragma once

#include <tessera/core/philox.h>
#include <tessera/core/random.h>

namespace tessera {

/// Restarts the generator of every device from `seed`, and turns on deterministic kernels.
inline void seed_everything(uint64_t seed) {
  manual_seed(seed);
  set_generator_part(0);
  set_deterministic(true);
}

/// A stream that is independent of the generators, and of every other worker's and epoch's. The loader takes each
/// sample for a worker, so that its own counts of threads and ranks change nothing.
inline RandomStream seed_worker(uint64_t seed, uint64_t worker, uint32_t epoch = 0) {
  return RandomStream({seed, purpose("augment"), epoch}, worker);
}

}  // namespace tessera
