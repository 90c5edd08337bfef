#pragma once

#include <cstdint>

#include <tessera/core/bfloat16.h>

namespace tessera::kernel {

/// Ends the column sums of a backward pass, and hands each to the gradient of its vector.
template <class A>
struct FinishColumnSums {
  static constexpr int most = 4;
  const A* partials;  ///< [sums, columns, parts]
  int64_t columns;
  int64_t parts;
  A* gradients[most];  ///< Null where none is wanted.
  bool add[most];

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t sum = row / columns;
    if (gradients[sum] == nullptr) return;
    const A total = team.template sum<A>(parts, [&](int64_t part) { return partials[row * parts + part]; });
    A& gradient = gradients[sum][row % columns];
    if (team.leads()) gradient = add[sum] ? gradient + total : total;
  }
};

}  // namespace tessera::kernel
