#include <algorithm>
#include <bit>

#include <tessera/core/kernel/geometry.h>

namespace tessera::kernel {

Columns cut_columns(Device device, int64_t rows, int64_t columns, std::initializer_list<const void*> matrices) {
  Columns cut{.rows = rows, .columns = columns, .lanes = 1};
  cut.packed = columns % pack_width == 0 && std::ranges::all_of(matrices, is_aligned);
  const int64_t packs = std::max<int64_t>(cut.packed ? columns / pack_width : columns, 1);
  if (device.is_cuda()) {
    // One wave on an H100: two blocks to each multiprocessor, or one where the matrix is too small to repay a second.
    const int64_t blocks = rows * columns > 1 << 22 ? 264 : 132;
    cut.lanes = static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(packs, 32)));
    const int64_t round = 4 * block_threads / cut.lanes;
    const int64_t parts = std::max<int64_t>(blocks / divide_up(packs, cut.lanes), 1);
    cut.part_rows = std::max<int64_t>(divide_up(divide_up(rows, parts), round), 1) * round;
  } else {
    cut.part_rows = std::max<int64_t>(4096 / std::max<int64_t>(columns, 1), 32);  // stays in cache for every pack
  }
  cut.parts = std::max<int64_t>(divide_up(rows, cut.part_rows), 1);
  return cut;
}

Columns in_short_parts(Device device, Columns cut) {
  if (!device.is_cuda()) return cut;
  const int64_t round = 4 * block_threads / cut.lanes;
  cut.part_rows = std::max<int64_t>(divide_up(cut.rows, round * 65535), 1) * round;  // the most along a grid's y
  cut.parts = std::max<int64_t>(divide_up(cut.rows, cut.part_rows), 1);
  return cut;
}

}  // namespace tessera::kernel
