// The kernels that put together the gradient of the class rows.
#pragma once

#include <tessera/core/kernel/math.h>
#include <tessera/ops/margin/row_kernels.h>

namespace tessera::kernel {

/// The first sample in [begin, end) whose label has the scored `row`, or `end`.
TESSERA_HOST_DEVICE int64_t first_sample_of(const auto& team, const int64_t* label_rows, int64_t row, int64_t begin,
                                            int64_t end) {
  return team.reduce(end - begin, end, Smaller{},
                     [&](int64_t i) { return label_rows[begin + i] == row ? begin + i : end; });
}

/// Adds each sample's row of `terms` to its label's row of a chunk's gradient. The first sample of a class adds all of
/// that class's, in order, so there are no atomics.
template <class A>
struct AddLabelTerms {
  const int64_t* label_rows;
  const A* terms;
  int64_t samples;
  int64_t width;
  int64_t first_row;
  int64_t rows;
  A* tile;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t sample) const {
    const int64_t row = label_rows[sample];
    if (row < first_row || row >= first_row + rows) return;
    const auto next_from = [&](int64_t begin) { return first_sample_of(team, label_rows, row, begin, samples); };
    if (next_from(0) != sample) return;
    A* sum = tile + (row - first_row) * width;
    for (int64_t next = sample; next < samples; next = next_from(next + 1)) {
      team.each(width, [&](int64_t i) { sum[i] += terms[next * width + i]; });
    }
  }
};

/// Links the samples of each class in their order, for a pass that goes by class.
struct ChainTerms {
  const int64_t* label_rows;
  int64_t samples;
  int last;           ///< What follows a class's last sample.
  int* first_sample;  ///< Per scored row; `last` at first.
  int* next_sample;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t sample) const {
    const int64_t row = label_rows[sample];
    if (row < 0) return;
    const bool is_first = first_sample_of(team, label_rows, row, 0, samples) == sample;
    const int64_t next = first_sample_of(team, label_rows, row, sample + 1, samples);
    if (!team.leads()) return;
    if (is_first) first_sample[row] = static_cast<int>(sample);
    next_sample[sample] = next < samples ? static_cast<int>(next) : last;
  }
};

template <class A>
struct AddToRows {
  A* to;
  const A* tile;
  int64_t width;
  RowMap map;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t target = map(row);
    if (target >= 0) team.each(width, [&](int64_t i) { to[target * width + i] += tile[row * width + i]; });
  }
};

/// Joins several batches' samples, a batch at a time: a class that an earlier batch has gives its gradient to that
/// slot, and gives up its own.
template <class A>
struct JoinSlots {
  int64_t* sample;  ///< Of all the batches, like `gradients`.
  A* gradients;
  int64_t width;
  int64_t first_slot;
  int64_t* slot_of_class;  ///< -1 at first.

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t index) const {
    const int64_t slot = first_slot + index;
    const int64_t chosen = sample[slot];
    const int64_t earlier = chosen < 0 ? -1 : slot_of_class[chosen];
    team.sync();
    if (earlier >= 0)
      team.each(width, [&](int64_t i) { gradients[earlier * width + i] += gradients[slot * width + i]; });
    if (!team.leads() || chosen < 0) return;
    if (earlier >= 0) {
      sample[slot] = -1;
    } else {
      slot_of_class[chosen] = slot;
    }
  }
};

}  // namespace tessera::kernel
