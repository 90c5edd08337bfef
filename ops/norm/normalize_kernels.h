#pragma once

#include <cmath>

#include <tessera/core/dtype.h>

namespace tessera::kernel {

/// The map from a row w to w / max(|w|, 1e-12).
template <class A>
struct UnitMap {
  A inverse;
  bool clamped;

  TESSERA_HOST_DEVICE explicit UnitMap(A squared_norm) : clamped(squared_norm < A(1e-24)) {
    inverse = clamped ? A(1e12) : 1 / std::sqrt(squared_norm);
  }

  /// An element of w's gradient, from that of the unit row, g, and from `dot` = w . g: the part along w is removed.
  TESSERA_HOST_DEVICE A gradient(A w, A g, A dot) const {
    return inverse * (clamped ? g : g - (w * inverse) * (dot * inverse));
  }
};

template <class T>
TESSERA_HOST_DEVICE UnitMap<Wide<T>> unit_map(const auto& team, const T* row, int64_t width) {
  using A = Wide<T>;
  return UnitMap<A>(team.template sum<A>(width, [&](int64_t i) { return A(row[i]) * A(row[i]); }));
}

template <class T>
struct Normalize {
  T* y;
  const T* x;
  int64_t width;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t at = row * width;
    const auto map = unit_map(team, x + at, width);
    team.each(width, [&](int64_t i) { y[at + i] = T(x[at + i] * map.inverse); });
  }
};

template <class T>
struct NormalizeGradient {
  T* dx;
  const T* x;
  const T* dy;
  int64_t width;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    using A = Wide<T>;
    const int64_t at = row * width;
    const auto map = unit_map(team, x + at, width);
    const A dot = team.template sum<A>(width, [&](int64_t i) { return A(x[at + i]) * A(dy[at + i]); });
    team.each(width, [&](int64_t i) { dx[at + i] = T(map.gradient(x[at + i], dy[at + i], dot)); });
  }
};

}  // namespace tessera::kernel
