#include <algorithm>
#include <bit>

#include <tessera/core/kernel/geometry.h>

namespace tessera::kernel {
namespace {

constexpr int64_t h100_multiprocessors = 132;

int64_t packs_of(const Columns& cut) {
  return std::max<int64_t>(cut.packed ? cut.columns / pack_width : cut.columns, 1);
}

Columns with_part_rows(Columns cut, int64_t part_rows) {
  cut.part_rows = part_rows;
  cut.parts = std::max<int64_t>(divide_up(cut.rows, part_rows), 1);
  return cut;
}

/// At most `parts`, in each of which a thread has a multiple of 4 rows.
Columns in_parts(const Columns& cut, int64_t parts) {
  const int64_t round = 4 * cut.threads / cut.lanes;
  return with_part_rows(cut, std::max<int64_t>(divide_up(cut.rows, round * std::max<int64_t>(parts, 1)), 1) * round);
}

Columns in_blocks(Columns cut, int threads, int64_t blocks) {
  cut.threads = threads;
  cut.lanes = static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(packs_of(cut), threads / pack_width)));
  return in_parts(cut, blocks / divide_up(packs_of(cut), cut.lanes));
}

}  // namespace

Columns cut_columns(Device device, int64_t rows, int64_t columns, std::initializer_list<const void*> matrices) {
  Columns cut{.rows = rows, .columns = columns, .lanes = 1};
  cut.packed = columns % pack_width == 0 && std::ranges::all_of(matrices, is_aligned);
  // One wave: two blocks to each multiprocessor, or one where the matrix is too small to repay a second.
  if (device.is_cuda()) return in_blocks(cut, block_threads, (rows * columns > 1 << 22 ? 2 : 1) * h100_multiprocessors);
  return with_part_rows(cut,
                        std::max<int64_t>(4096 / std::max<int64_t>(columns, 1), 32));  // stays in cache for every pack
}

Columns from_last_row(Columns cut) {
  cut.backwards = true;
  return cut;
}

Columns in_thin_blocks(Device device, Columns cut, int waves) {
  return device.is_cuda() ? in_blocks(cut, block_threads / 2, 4 * h100_multiprocessors * waves) : cut;
}

Columns in_short_parts(Device device, Columns cut) {
  return device.is_cuda() ? in_parts(cut, 65535) : cut;  // the most along a grid's y
}

}  // namespace tessera::kernel
