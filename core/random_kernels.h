#pragma once

#include <tessera/core/dtype.h>
#include <tessera/core/philox.h>

namespace tessera::kernel {

/// One thread makes the four values of a Philox block, and keeps those that fall in [first, first + count).
template <class T>
struct Draw {
  T* to;
  int64_t first;
  int64_t count;
  const RandomKey* generator;  ///< If null, `key` is used.
  RandomKey key;
  bool normal;
  double scale;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t block = first / 4 + index;
    const RandomBlock random = philox(generator != nullptr ? *generator : key, block);
    for (int pair = 0; pair < 4; pair += 2) {
      const uint32_t a = random.words[pair];
      const uint32_t b = random.words[pair + 1];
      const NormalPair values = normal ? box_muller(a, b) : NormalPair{uniform(a), uniform(b)};
      keep(4 * block + pair - first, values.first);
      keep(4 * block + pair + 1 - first, values.second);
    }
  }

  /// Drops the bits that bfloat16 could round up to 1.
  TESSERA_HOST_DEVICE static double uniform(uint32_t word) {
    return unit_interval(std::is_same_v<T, bfloat16> ? word & 0xff000000 : word);
  }

  TESSERA_HOST_DEVICE void keep(int64_t at, double value) const {
    if (0 <= at && at < count) to[at] = static_cast<T>(static_cast<Wide<T>>(scale * value));
  }
};

struct Advance {
  RandomKey* generator;

  TESSERA_HOST_DEVICE void operator()(int64_t /*index*/) const { ++generator->step; }
};

}  // namespace tessera::kernel
