#pragma once

#include <tessera/core/kernel/fault.h>
#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

/// The normaliser of a row's softmax. Its two terms stay apart, since adding them would cost large logits precision.
template <class A>
struct Normaliser {
  A largest;
  A total;  ///< Of exp(x - largest).

  template <class T>
  TESSERA_HOST_DEVICE Normaliser(const auto& team, const T* row, int64_t width) {
    largest = team.reduce(width, -infinity<A>, Larger{}, [&](int64_t i) { return A(row[i]); });
    total = team.template sum<A>(width, [&](int64_t i) { return exponential(A(row[i]) - largest); });
  }

  TESSERA_HOST_DEVICE A probability(A x) const { return exponential(x - largest) / total; }
};

template <class T>
struct Softmax {
  using A = Wide<T>;
  T* y;
  const T* x;
  int64_t width;
  bool logarithm;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t at = row * width;
    const Normaliser<A> norm(team, x + at, width);
    if (logarithm) {
      const A log_total = std::log(norm.total);
      team.each(width, [&](int64_t i) { y[at + i] = T(A(x[at + i]) - norm.largest - log_total); });
    } else {
      team.each(width, [&](int64_t i) { y[at + i] = T(norm.probability(x[at + i])); });
    }
  }
};

template <class T>
struct SoftmaxGradient {
  using A = Wide<T>;
  T* dx;
  const T* y;
  const T* dy;
  int64_t width;
  bool logarithm;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t at = row * width;
    if (logarithm) {
      const A total = team.template sum<A>(width, [&](int64_t i) { return A(dy[at + i]); });
      team.each(width, [&](int64_t i) { dx[at + i] = T(A(dy[at + i]) - exponential(A(y[at + i])) * total); });
    } else {
      const A dot = team.template sum<A>(width, [&](int64_t i) { return A(dy[at + i]) * A(y[at + i]); });
      team.each(width, [&](int64_t i) { dx[at + i] = T(A(y[at + i]) * (A(dy[at + i]) - dot)); });
    }
  }
};

template <class T>
struct CrossEntropy {
  using A = Wide<T>;
  A* losses;
  const T* logits;
  const int64_t* labels;
  int64_t width;
  A smoothing;
  RangeCheck in_range;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const T* x = logits + row * width;
    A loss = 0;
    if (labels[row] != -1 && in_range(labels[row])) {
      const Normaliser<A> norm(team, x, width);
      loss = std::log(norm.total) + (1 - smoothing) * (norm.largest - A(x[labels[row]]));
      if (smoothing > 0) {
        loss += smoothing / A(width) * team.template sum<A>(width, [&](int64_t i) { return norm.largest - A(x[i]); });
      }
    }
    if (team.leads()) losses[row] = loss;
  }
};

template <class T>
struct CrossEntropyGradient {
  using A = Wide<T>;
  T* dx;
  const T* logits;
  const int64_t* labels;
  const A* of_losses;
  int64_t width;
  A smoothing;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t at = row * width;
    const int64_t label = labels[row];
    if (label < 0) return team.each(width, [&](int64_t i) { dx[at + i] = T(0); });
    const Normaliser<A> norm(team, logits + at, width);
    const A weight = of_losses[row];
    team.each(width, [&](int64_t i) {
      const A target = smoothing / A(width) + (i == label ? 1 - smoothing : 0);
      dx[at + i] = T(weight * (norm.probability(logits[at + i]) - target));
    });
  }
};

}  // namespace tessera::kernel
