// Numbers as binary files store them.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

namespace tessera {

using Bytes = std::span<const uint8_t>;

inline Bytes to_bytes(std::string_view letters) {
  return {reinterpret_cast<const uint8_t*>(letters.data()), letters.size()};
}

inline std::string_view to_letters(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

/// The number that up to eight `bytes` hold.
inline uint64_t unsigned_in(Bytes bytes, std::endian order) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | bytes[order == std::endian::big ? i : bytes.size() - 1 - i];
  }
  return value;
}

/// The same in two's complement.
inline int64_t signed_in(Bytes bytes, std::endian order) {
  if (bytes.empty()) return 0;
  const size_t unused_bits = 64 - 8 * bytes.size();
  return static_cast<int64_t>(unsigned_in(bytes, order) << unused_bits) >> unused_bits;
}

}  // namespace tessera
