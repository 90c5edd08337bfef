// The parameters are cut into pieces of bounded size, listed in a table on the device. A team takes one piece.
#pragma once

#include <tessera/ops/optim/rule.h>

namespace tessera::kernel {

constexpr int64_t piece_elements = 8192;

template <class A>
struct Piece {
  A* master;
  A* gradient;
  bfloat16* copy;
  A* first;
  A* second;
  int64_t* steps;
  bool counts_steps;  ///< True for one piece of each parameter that has `steps`.
  int64_t count;
  UpdateRule rule;

  bool operator==(const Piece&) const = default;
};

template <class A>
struct SumGradientSquares {
  const Piece<A>* pieces;
  double* sums;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t index) const {
    const A* g = pieces[index].gradient;
    const double sum = team.template sum<double>(pieces[index].count, [&](int64_t i) { return double(g[i]) * g[i]; });
    if (team.leads()) sums[index] = sum;
  }
};

template <class A>
struct UpdatePieces {
  const Piece<A>* pieces;
  const double* lr;
  const int64_t* failed_step;
  const double* gradient_scale;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t index) const {
    if (*failed_step != 0) return;
    const Piece<A> piece = pieces[index];
    const Stepper<A> step(piece.rule, *lr, piece.steps);
    const A scale = gradient_scale != nullptr ? A(*gradient_scale) : 1;
    team.each(piece.count, [&](int64_t i) {
      const A weight = step(piece.master[i], scale * piece.gradient[i], piece.first, piece.second, i);
      piece.master[i] = weight;
      if (piece.copy != nullptr) piece.copy[i] = bfloat16(float(weight));
    });
  }
};

template <class A>
struct CountSteps {
  const Piece<A>* pieces;
  const int64_t* failed_step;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    if (*failed_step == 0 && pieces[index].counts_steps) ++*pieces[index].steps;
  }
};

struct BeginStep {
  int64_t* steps;
  int64_t* failed_step;
  const double* check;

  TESSERA_HOST_DEVICE void operator()(int64_t /*index*/) const {
    ++*steps;
    if (*failed_step == 0 && !std::isfinite(*check)) *failed_step = *steps;
  }
};

}  // namespace tessera::kernel
