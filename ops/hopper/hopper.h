// Only a build with CUDA has these functions, but for `is_hopper`.
#pragma once

#include <cstdint>

#include <tessera/core/bfloat16.h>
#include <tessera/core/device.h>

namespace tessera::kernel {

/// Whether `device` runs the kernels of the *.sm90.cu files. With TESSERA_NO_HOPPER in the environment none does.
#if TESSERA_WITH_CUDA
bool is_hopper(Device device);
#else
inline bool is_hopper(Device /*device*/) { return false; }
#endif

int multiprocessors(Device device);

/// Into how many parts to cut each of `jobs`, which have `tiles` each, for the card to finish soonest. A block takes
/// one part, and a multiprocessor runs `blocks_at_once`.
int64_t quickest_parts(Device device, int64_t jobs, int64_t tiles, int blocks_at_once = 1);

/// A tile of scores, and the widest rows.
constexpr int scored_queries = 128;
constexpr int scored_rows = 128;
constexpr int widest_scored_row = 1024;

/// The scores (queries . rows) * factors + offsets, as scoring.cuh makes them. The width is a multiple of 8, the
/// matrices start at multiples of 16 bytes, and there are fewer than 2^30 rows.
struct Scoring {
  const bfloat16* queries;  ///< [query_count, width]
  const bfloat16* rows;     ///< [count, width]
  int query_count;
  int count;
  int width;
  const float* factors = nullptr;  ///< [count] and positive; optional, like the next.
  const float* offsets = nullptr;
  int tile_rows = scored_rows;  ///< From one tile to the next. With fewer, the tiles overlap.
};

/// How many blocks share a query's tiles.
int64_t scoring_parts(Device device, const Scoring& scoring);

}  // namespace tessera::kernel
