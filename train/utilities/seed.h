#pragma once

#include <tessera/core/philox.h>

namespace tessera {

/// Restarts the generator of every device from `seed`, and turns on deterministic kernels.
void seed_everything(uint64_t seed);

/// A stream that is independent of the generators, and of every other worker's and epoch's. The loader takes each
/// sample for a worker, so that its own counts of threads and ranks change nothing.
inline RandomStream seed_worker(uint64_t seed, uint64_t worker, uint32_t epoch = 0) {
  return RandomStream({seed, purpose("augment"), epoch}, worker);
}

}  // namespace tessera
