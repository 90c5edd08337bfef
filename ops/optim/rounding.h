// Stochastic rounding. A value goes to either of its two neighbours, the likelier the nearer, so that on average it is
// kept. Rounding to nearest would drop every update below half a unit in the last place.
#pragma once

#include <algorithm>
#include <bit>

#include <tessera/core/philox.h>

namespace tessera::kernel {

/// The arrays of a parameter, which each get random bits of their own.
enum class Stored { weight, first, second };

/// Rounds one row's new values for storage. In float32 and float64 there is nothing to round.
template <class S>
struct RowRounding {
  TESSERA_HOST_DEVICE RowRounding(RandomKey /*key*/, const int64_t* /*step*/, int64_t /*row*/,
                                  int /*first_column*/ = 0) {}
  TESSERA_HOST_DEVICE S operator()(S value, Stored /*array*/, int64_t /*column*/) const { return value; }
};

/// Philox gives the row a slope, and an offset for each array. A column's noise is the upper half of offset + slope *
/// column. That is uniform, and independent between any two values (Dietzfelbinger, 1996), for one multiplication.
template <>
struct RowRounding<bfloat16> {
  RandomBlock of_row;

  /// Columns are then counted from `first_column`.
  TESSERA_HOST_DEVICE RowRounding(RandomKey key, const int64_t* step, int64_t row, int first_column = 0)
      : of_row(philox({key.seed, key.purpose, static_cast<uint32_t>(*step)}, row)) {
    for (int array = 0; array < 3; ++array)
      of_row.words[array] += of_row.words[3] * static_cast<uint32_t>(first_column);
  }

  /// A float's bits, whose upper half is the result.
  TESSERA_HOST_DEVICE uint32_t dithered(float value, Stored array, int64_t column) const {
    const uint32_t noise = of_row.words[static_cast<int>(array)] + of_row.words[3] * static_cast<uint32_t>(column);
    constexpr int32_t last_nan = 0x7FFF0000;  // a carry would turn those above it, as a GPU makes them, into a number
    const auto word = static_cast<uint32_t>(std::min(std::bit_cast<int32_t>(value), int32_t{last_nan}));
    return word + (noise >> 16);
  }

  TESSERA_HOST_DEVICE bfloat16 operator()(float value, Stored array, int64_t column) const {
    bfloat16 rounded;
    rounded.bits = static_cast<uint16_t>(dithered(value, array, column) >> 16);
    return rounded;
  }
};

}  // namespace tessera::kernel
