#pragma once

#include <tessera/core/device.h>
#include <tessera/ops/margin/row_kernels.h>
#include <tessera/ops/norm/normalize_kernels.h>
#include <tessera/ops/optim/rounding.h>
#include <tessera/ops/optim/rule.h>

namespace tessera::kernel {

/// Updates a chunk of class rows, and rewrites their compute copy. The gradient is the chunk's tile. `S` is the type in
/// which the rows and their moments are stored.
template <class S>
struct UpdateRows {
  using A = Wide<S>;
  S* weight;
  bfloat16* copy;  ///< Optional.
  int64_t width;
  bool unit_copy;  ///< The copy holds the normalised rows.
  RowMap weight_row;
  const A* gradient;  ///< If null, only the copy is written, and what follows is not read.
  bool unit;          ///< The gradient is that of the normalised rows.
  S* first;
  S* second;
  const int64_t* steps;
  UpdateRule rule;
  const double* lr;
  const int64_t* failed_step;
  RandomKey rounding;        ///< For bfloat16 rows, like the next two.
  const int64_t* run_step;   ///< Differs between any two updates.
  int64_t first_weight_row;  ///< Of this shard, among those of all shards.
  A* inverse_lengths;        ///< Optional: what bfloat16 rows keep in place of a copy.

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    if (weight_row(row) < 0) return;
    const int64_t at = weight_row(row) * width;
    S* w = weight + at;
    if (gradient != nullptr) {
      if (*failed_step != 0) return;
      const Stepper<A> step(rule, *lr, steps);
      const A* g = gradient + row * width;
      const auto map = unit ? unit_map(team, w, width) : UnitMap<A>(1);
      const A dot = unit ? team.template sum<A>(width, [&](int64_t i) { return A(w[i]) * g[i]; }) : 0;
      const RowRounding<S> round(rounding, run_step, first_weight_row + weight_row(row));
      team.each(width, [&](int64_t i) {
        A new_first = first != nullptr ? A(first[at + i]) : 0;
        A new_second = second != nullptr ? A(second[at + i]) : 0;
        w[i] = round(step(w[i], map.gradient(w[i], g[i], dot), new_first, new_second), Stored::weight, i);
        if (first != nullptr) first[at + i] = round(new_first, Stored::first, i);
        if (second != nullptr) second[at + i] = round(new_second, Stored::second, i);
      });
    }
    if (copy == nullptr && inverse_lengths == nullptr) return;
    const A inverse = unit_copy ? unit_map(team, w, width).inverse : 1;
    if (inverse_lengths != nullptr && team.leads()) inverse_lengths[weight_row(row)] = inverse;
    if (copy != nullptr) team.each(width, [&](int64_t i) { copy[at + i] = bfloat16(float(A(w[i]) * inverse)); });
  }
};

/// The same for float or bfloat16 rows of at most this many values, each at a multiple of 16 bytes.
constexpr int64_t widest_row_in_registers = 1024;
template <class S>
void update_rows_in_registers(Device device, int64_t rows, const UpdateRows<S>& update);

}  // namespace tessera::kernel
