// The parameters are cut into pieces of bounded size, listed in a table on the device. A team takes one piece.
#pragma once

#include <tessera/core/kernel/pack.h>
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
    struct Element {
      A weight, gradient, first, second;
    };
    const auto read = [&](int64_t i) {
      return Element{piece.master[i], piece.gradient[i], piece.first != nullptr ? piece.first[i] : 0,
                     piece.second != nullptr ? piece.second[i] : 0};
    };
    const auto update = [&](int64_t i, Element old) {
      const A weight = step(old.weight, scale * old.gradient, old.first, old.second);
      piece.master[i] = weight;
      if (piece.first != nullptr) piece.first[i] = old.first;
      if (piece.second != nullptr) piece.second[i] = old.second;
      if (piece.copy != nullptr) piece.copy[i] = bfloat16(float(weight));
    };
    int64_t done = 0;
#ifdef __CUDA_ARCH__
    constexpr int depth = 4;  // a thread reads this many before it writes, so that their loads overlap
    const int64_t apart = piece.count / depth;
    team.each(apart, [&](int64_t i) {
      Element old[depth];
      TESSERA_EACH_LANE
      for (int j = 0; j < depth; ++j) old[j] = read(i + j * apart);
      TESSERA_EACH_LANE
      for (int j = 0; j < depth; ++j) update(i + j * apart, old[j]);
    });
    done = depth * apart;
#endif
    team.each(piece.count - done, [&](int64_t i) { update(done + i, read(done + i)); });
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
