// The softmax of attention and its gradient, on rows of scores that lie `leading` apart.
#pragma once

#include <tessera/core/dtype.h>
#include <tessera/core/kernel/math.h>

namespace tessera::kernel {

template <class T>
struct AttentionWeights {
  using A = Wide<T>;
  int64_t keys;
  int64_t leading;
  A scale;
  A* scores;  ///< Overwritten.
  T* weights;
  A* logsumexp;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    A* score = scores + row * leading;
    const A top = team.reduce(keys, -infinity<A>, Larger{}, [&](int64_t key) { return score[key]; });
    team.each(keys, [&](int64_t key) { score[key] = exponential(scale * (score[key] - top)); });
    const A total = team.template sum<A>(keys, [&](int64_t key) { return score[key]; });
    const A share = 1 / total;
    team.each(keys, [&](int64_t key) { weights[row * leading + key] = T(score[key] * share); });
    if (team.leads()) logsumexp[row] = scale * top + std::log(total);
  }
};

/// Works the weights out again, and takes their gradient back through the softmax.
template <class T>
struct AttentionScoreGradient {
  using A = Wide<T>;
  int64_t keys;
  int64_t leading;
  A scale;
  A* scores;  ///< Overwritten.
  const A* logsumexp;
  const A* dweights;
  T* weights;
  T* dscores;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t first = row * leading;
    A* weight = scores + first;
    const A shift = logsumexp[row];
    team.each(keys, [&](int64_t key) { weight[key] = exponential(scale * weight[key] - shift); });
    const A mean = team.template sum<A>(keys, [&](int64_t key) { return weight[key] * dweights[first + key]; });
    team.each(keys, [&](int64_t key) {
      weights[first + key] = T(weight[key]);
      dscores[first + key] = T(scale * weight[key] * (dweights[first + key] - mean));
    });
  }
};

}  // namespace tessera::kernel
