#pragma once

#include <cstdint>
#include <initializer_list>

#include <tessera/core/device.h>

namespace tessera::kernel {

constexpr int block_threads = 256;
constexpr int pack_width = 8;

constexpr int64_t divide_up(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return divide_up(count, unit) * unit; }

/// Whether packs of any type can be read from `address`.
inline bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

/// The rows that `for_each_row` visits.
struct Rows {
  int64_t count;
  int64_t width;          ///< The work in one, which decides how many threads share it.
  bool adjacent = false;  ///< Neighbouring rows interleave in memory, so one thread each reads best.
};

/// How `for_each_column` cuts a row-major matrix. It depends on the sizes alone, so sums repeat bit for bit.
struct Columns {
  int64_t rows;
  int64_t columns;
  bool packed;    ///< Whether `pack_width` columns are read at once.
  int lanes;      ///< The threads of a GPU block that lie side by side.
  int64_t parts;  ///< Of the rows. A reduction leaves one value per column and part.
  int64_t part_rows;
  int threads = block_threads;  ///< Of a GPU block.
  bool backwards = false;       ///< See `from_last_row`.
};

/// `matrices` are the addresses that the kernel will read or write, which decide whether packs are aligned.
Columns cut_columns(Device device, int64_t rows, int64_t columns, std::initializer_list<const void*> matrices);

/// The same cut, for a matrix that was just written. On a GPU its parts take turns from the last row up, and so begin
/// with the rows that are still in the cache.
Columns from_last_row(Columns cut);

/// The same cut in blocks of half the size, of which one fits on a multiprocessor beside the kernel of a weight's
/// gradient. It has about so many `waves` of them, and the more it has, the sooner it spreads out when that one ends.
Columns in_thin_blocks(Device device, Columns cut, int waves);

/// The same cut for a kernel that reduces nothing and waits for each row. On a GPU it has many short parts.
Columns in_short_parts(Device device, Columns cut);

}  // namespace tessera::kernel
