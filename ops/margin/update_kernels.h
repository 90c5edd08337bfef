#pragma once

#include <tessera/core/device.h>
#include <tessera/ops/margin/row_kernels.h>
#include <tessera/ops/norm/normalize_kernels.h>
#include <tessera/ops/optim/rule.h>

namespace tessera::kernel {

/// Updates a chunk of class rows, and rewrites their compute copy. The gradient is the chunk's tile.
template <class A>
struct UpdateRows {
  A* weight;
  bfloat16* copy;  ///< Optional.
  int64_t width;
  bool unit_copy;  ///< The copy holds the normalised rows.
  RowMap weight_row;
  const A* gradient;  ///< If null, only the copy is written, and what follows is not read.
  bool unit;          ///< The gradient is that of the normalised rows.
  A* first;
  A* second;
  const int64_t* steps;
  UpdateRule rule;
  const double* lr;
  const int64_t* failed_step;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    if (weight_row(row) < 0) return;
    const int64_t at = weight_row(row) * width;
    A* w = weight + at;
    if (gradient != nullptr) {
      if (*failed_step != 0) return;
      const Stepper<A> step(rule, *lr, steps);
      const A* g = gradient + row * width;
      const auto map = unit ? unit_map(team, w, width) : UnitMap<A>(1);
      const A dot = unit ? team.template sum<A>(width, [&](int64_t i) { return w[i] * g[i]; }) : 0;
      team.each(width, [&](int64_t i) { w[i] = step(w[i], map.gradient(w[i], g[i], dot), first, second, at + i); });
    }
    if (copy == nullptr) return;
    const A inverse = unit_copy ? unit_map(team, w, width).inverse : 1;
    team.each(width, [&](int64_t i) { copy[at + i] = bfloat16(float(w[i] * inverse)); });
  }
};

/// The same for float rows of at most this many values, a multiple of 4, at addresses that are multiples of 16.
constexpr int64_t widest_row_in_registers = 512;
void update_rows_in_registers(Device device, int64_t rows, const UpdateRows<float>& update);

}  // namespace tessera::kernel
