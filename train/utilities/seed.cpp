#include <tessera/core/random.h>
#include <tessera/train/utilities/seed.h>

namespace tessera {

void seed_everything(uint64_t seed) {
  manual_seed(seed);
  set_generator_part(0);
  set_deterministic(true);
}

}  // namespace tessera
