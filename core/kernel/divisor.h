#pragma once

#include <bit>
#include <cstdint>

#include <tessera/core/bfloat16.h>

namespace tessera::kernel {

/// Divides 32-bit numbers by a multiplication (Granlund and Montgomery, 1994), since a GPU cannot divide integers.
class Divisor {
 public:
  /// From 1 to 2^31.
  explicit Divisor(int64_t value)
      : value_(static_cast<uint32_t>(value)),
        shift_(std::bit_width(value_ - 1)),
        multiplier_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1)) {}

  struct Result {
    uint32_t quotient;
    uint32_t rest;
  };

  TESSERA_HOST_DEVICE Result divide(uint32_t number) const {
    const auto quotient = static_cast<uint32_t>(((uint64_t{number} * multiplier_ >> 32) + number) >> shift_);
    return {quotient, number - quotient * value_};
  }

  /// Quicker, for a number below 2^31.
  TESSERA_HOST_DEVICE Result divide_small(uint32_t number) const {
#ifdef __CUDA_ARCH__
    const uint32_t quotient = (__umulhi(number, multiplier_) + number) >> shift_;
    return {quotient, number - quotient * value_};
#else
    return divide(number);
#endif
  }

  TESSERA_HOST_DEVICE uint32_t value() const { return value_; }

 private:
  uint32_t value_;
  uint32_t shift_;
  uint32_t multiplier_;
};

}  // namespace tessera::kernel
