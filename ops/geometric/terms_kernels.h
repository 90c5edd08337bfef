#pragma once

#include <tessera/ops/geometric/match.h>

namespace tessera::kernel {

template <class T>
struct LogSigmoid {
  T* positive;
  T* negative;
  const T* x;

  TESSERA_HOST_DEVICE void operator()(int64_t i) const {
    const Wide<T> z = x[i];
    const Wide<T> shared = std::log1p(exponential(-std::abs(z)));
    positive[i] = T((z < 0 ? z : 0) - shared);
    negative[i] = T((z > 0 ? -z : 0) - shared);
  }
};

template <class T>
struct LogSigmoidGradient {
  T* dx;
  const T* x;
  const T* d_positive;
  const T* d_negative;

  TESSERA_HOST_DEVICE void operator()(int64_t i) const {
    const Match<Wide<T>> match(x[i]);
    dx[i] = T(d_positive[i] * match.miss - d_negative[i] * match.hit);
  }
};

/// The keys before j lie between j and its mirror image in the query's position.
template <class T>
struct WindowSum {
  T* to;
  const T* from;
  int64_t queries;
  int64_t keys;
  int64_t offset;
  bool adjoint;  ///< Maps the result's gradient to the cumulative sum's.

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    using A = Wide<T>;
    const int64_t position = row % queries + offset;
    const int64_t last = keys - 1;
    const auto at = [&](int64_t key) { return 0 <= key && key < keys ? A(from[row * keys + key]) : A(0); };
    if (!adjoint) {
      return team.each(keys, [&](int64_t key) {
        const int64_t mirror = 2 * position - key;
        const A left = at(mirror < last ? mirror : last) - at(key);
        to[row * keys + key] = T(key > position ? at(key - 1) - at(mirror) : left);
      });
    }
    const int64_t cut_off = 2 * position - last;  // the keys before this one have their mirror past the end
    const A overhang = team.template sum<A>(cut_off > 0 ? cut_off : 0, at);
    team.each(keys, [&](int64_t key) {
      const A mirrored = key == position ? A(0) : at(2 * position - key);
      const A own = key < position ? -at(key) - mirrored : at(key + 1) + mirrored;
      to[row * keys + key] = T(key == last ? own + overhang : own);
    });
  }
};

}  // namespace tessera::kernel
