#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include <tessera/core/philox.h>

namespace tessera {

/// A random order of [0, count) that is computed, not stored, so any place in any epoch is at hand at once.
///
/// A Feistel network permutes the numbers of an even bit width, whatever its round function. Applying it again until
/// the result is below `count`, at most four times on average, permutes those (Black and Rogaway, 2002).
class Permutation {
 public:
  Permutation(int64_t count, RandomKey key) : count_(count), half_((static_cast<int>(std::bit_width(count_)) + 1) / 2) {
    RandomStream random(key);
    for (uint64_t& round_key : round_keys_) round_key = uint64_t{random.word()} << 32;
  }

  int64_t operator[](int64_t place) const {
    uint64_t value = encipher(place);
    while (value >= count_) value = encipher(value);
    return static_cast<int64_t>(value);
  }

 private:
  /// The finaliser of SplitMix64: every bit of the input reaches every bit of the output.
  static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  uint64_t encipher(uint64_t value) const {
    const uint64_t mask = (uint64_t{1} << half_) - 1;
    uint64_t left = value >> half_;
    uint64_t right = value & mask;
    for (const uint64_t round_key : round_keys_) {
      left = std::exchange(right, left ^ (scramble(round_key | right) & mask));
    }
    return left << half_ | right;
  }

  uint64_t count_;
  int half_;
  std::array<uint64_t, 12> round_keys_{};
};

}  // namespace tessera
