#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>

namespace tessera {

/// A running hash (FNV-1a) that is the same on every machine. It detects accidents, not forgery.
class Fingerprint {
 public:
  Fingerprint& add(std::integral auto number) {
    for (int byte = 0; byte < 8; ++byte) mix(static_cast<uint8_t>(static_cast<uint64_t>(number) >> (8 * byte)));
    return *this;
  }

  /// The length counts too, so that "ab", "c" differs from "a", "bc".
  Fingerprint& add(std::span<const uint8_t> bytes) {
    for (const uint8_t byte : bytes) mix(byte);
    return add(bytes.size());
  }

  Fingerprint& add(std::string_view name) {
    return add(std::span(reinterpret_cast<const uint8_t*>(name.data()), name.size()));
  }

  uint64_t value() const { return hash_; }

 private:
  void mix(uint8_t byte) { hash_ = (hash_ ^ byte) * 0x100000001B3; }

  uint64_t hash_ = 0xCBF29CE484222325;
};

}  // namespace tessera
