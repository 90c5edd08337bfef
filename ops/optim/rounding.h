// Stochastic rounding. A value goes to either of its two neighbours, the likelier the nearer, so that on average it is
// kept. Rounding to nearest would drop every update below half a unit in the last place.
#pragma once

#include <bit>

#include <tessera/core/philox.h>

namespace tessera::kernel {

/// The arrays of a parameter, which each get random bits of their own.
enum class Stored { weight, first, second };

/// Rounds one row's new values for storage. In float32 and float64 there is nothing to round.
template <class S>
struct RowRounding {
  TESSERA_HOST_DEVICE RowRounding(RandomKey /*key*/, const int64_t* /*step*/, int64_t /*row*/) {}
  TESSERA_HOST_DEVICE S operator()(S value, Stored /*array*/, int64_t /*column*/) const { return value; }
};

/// Philox gives the row a uniform word per array. A column's bits are a bijective hash of that word plus the column, so
/// they are uniform too, for a tenth of the work.
template <>
struct RowRounding<bfloat16> {
  RandomBlock of_row;

  TESSERA_HOST_DEVICE RowRounding(RandomKey key, const int64_t* step, int64_t row)
      : of_row(philox({key.seed, key.purpose, static_cast<uint32_t>(*step)}, row)) {}

  TESSERA_HOST_DEVICE bfloat16 operator()(float value, Stored array, int64_t column) const {
    uint32_t noise = of_row.words[static_cast<int>(array)] + static_cast<uint32_t>(column) * 0x9E3779B9U;
    noise = (noise ^ noise >> 16) * 0x7FEB352DU;
    noise = (noise ^ noise >> 15) * 0x846CA68BU;
    const auto word = std::bit_cast<uint32_t>(value);
    constexpr uint32_t exponent = 0x7F800000U;
    const bool finite = (word & exponent) != exponent;  // a carry could turn a NaN into a number
    bfloat16 rounded;
    rounded.bits = static_cast<uint16_t>((word + (finite ? noise >> 16 : 0)) >> 16);
    return rounded;
  }
};

}  // namespace tessera::kernel
