// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): a random number is a function of its key and its index, so it
// is the same on every device and however the work is split.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include <tessera/core/bfloat16.h>

namespace tessera {

/// Names a use of random numbers, so that two uses of one seed are independent. (FNV-1a.)
constexpr uint32_t purpose(std::string_view name) {
  uint32_t hash = 2166136261U;
  for (const char letter : name) hash = (hash ^ static_cast<uint8_t>(letter)) * 16777619U;
  return hash;
}

/// Selects one endless sequence of random words.
struct RandomKey {
  uint64_t seed = 0;
  uint32_t purpose = 0;
  uint32_t step = 0;
};

struct RandomBlock {
  uint32_t words[4];
};

/// Words 4 * block to 4 * block + 3 of the sequence.
TESSERA_HOST_DEVICE inline RandomBlock philox(RandomKey key, uint64_t block) {
  RandomBlock state{{static_cast<uint32_t>(block), static_cast<uint32_t>(block >> 32), key.step, key.purpose}};
  auto low = static_cast<uint32_t>(key.seed);
  auto high = static_cast<uint32_t>(key.seed >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * state.words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * state.words[2];
    state = {{static_cast<uint32_t>(second >> 32) ^ state.words[1] ^ low, static_cast<uint32_t>(second),
              static_cast<uint32_t>(first >> 32) ^ state.words[3] ^ high, static_cast<uint32_t>(first)}};
    low += 0x9E3779B9;
    high += 0xBB67AE85;
  }
  return state;
}

/// Uniform in [0, 1), with 24 bits, so that it is exact as a float too.
TESSERA_HOST_DEVICE inline double unit_interval(uint32_t word) { return (word >> 8) * 0x1p-24; }

struct NormalPair {
  double first;
  double second;
};

/// Two standard normal values, by the Box-Muller transform.
TESSERA_HOST_DEVICE inline NormalPair box_muller(uint32_t a, uint32_t b) {
  const double radius = std::sqrt(-2 * std::log((a + 0.5) * 0x1p-32));
  const double angle = b * (2 * std::numbers::pi * 0x1p-32);
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

/// Draws numbers one at a time, on the host. Each `item` (a sample, say) has 2^26 words of the key's sequence.
class RandomStream {
 public:
  explicit RandomStream(RandomKey key, uint64_t item = 0) : key_(key), next_(item << 26) {}

  uint32_t word() {
    if (next_ % 4 == 0) block_ = philox(key_, next_ / 4);
    return block_.words[next_++ % 4];
  }

  double uniform() { return unit_interval(word()); }

  double normal() {
    const uint32_t first = word();
    return box_muller(first, word()).first;
  }

  /// An integer from `low` to `high`, both included. The bias is the range over 2^64.
  int64_t between(int64_t low, int64_t high) {
    const uint64_t upper = word();
    return low + static_cast<int64_t>((upper << 32 | word()) % static_cast<uint64_t>(high - low + 1));
  }

 private:
  RandomKey key_;
  uint64_t next_;
  RandomBlock block_{};
};

}  // namespace tessera
