#pragma once

#include <tessera/core/dtype.h>
#include <tessera/core/kernel/fault.h>
#include <tessera/core/kernel/walk.h>

namespace tessera::kernel {

template <class T>
struct Gather {
  static constexpr int operands = 3;
  T* y;
  const int64_t* index;
  const T* x;  ///< Its offsets leave out the gathered axis.
  int64_t stride;
  RangeCheck in_range;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    run.each([&](Offsets<3> at) {
      const int64_t position = index[at[1]];
      y[at[0]] = in_range(position) ? x[at[2] + position * stride] : T{};
    });
  }
};

/// One thread owns a whole line along the gathered axis, so repeated indices add up in order, with no atomics.
template <class T>
struct ScatterAdd {
  static constexpr int operands = 3;
  Wide<T>* dx;
  const int64_t* index;
  const T* dy;
  Offsets<3> step;
  int64_t length;
  int64_t limit;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    run.each([&](Offsets<3> at) {
      for (int64_t i = 0; i < length; ++i) {
        const int64_t position = index[at[1] + i * step[1]];
        if (0 <= position && position < limit) dx[at[0] + position * step[0]] += dy[at[2] + i * step[2]];
      }
    });
  }
};

}  // namespace tessera::kernel
