// The backward direction of batch_norm_kernels.h.
#pragma once

#include <tessera/ops/conv/subsampled_kernels.h>
#include <tessera/ops/norm/batch_norm_kernels.h>

namespace tessera::kernel {

/// The inputs of both backward passes. `residual` is needed only under an activation.
template <class T>
struct BackwardInputs {
  const T* x;
  const T* residual;
  const T* dy;
  const Wide<T>* table;
};

/// Sums dz, dz * (x - mean) and the slope's gradient, where dz is the gradient before the activation.
template <class T, bool Activated>
struct SumGradients {
  using A = Wide<T>;
  BackwardInputs<T> in;
  A* plain;  ///< [channels, parts], like the other two.
  A* centred;
  A* of_slope;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    using Read = Widened<T, width>;
    const ChannelPack<A, width> channel(in.table, sweep);
    const auto fetch = [&](int64_t row) {
      const int64_t at = row * sweep.columns + sweep.column;
      return RowPacks<T, width>{Read(in.x + at), widen_optional<width>(Activated ? in.residual : nullptr, at),
                                Read(in.dy + at)};
    };
    Pack<A, width> plain_sum{};
    Pack<A, width> centred_sum{};
    Pack<A, width> slope_sum{};
    sweep.template rows<Activated ? 2 : 4>(fetch, [&](int64_t, const RowPacks<T, width>& row) {
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A z = channel.normalised(i, row.x[i]) + row.residual[i];
        const A dy = row.dy[i];
        const A dz = choose(Activated && z <= 0, dy * channel.slope[i], dy);
        plain_sum[i] += dz;
        centred_sum[i] += dz * (row.x[i] - channel.mean[i]);
        slope_sum[i] += choose<A>(z <= 0, dy * z, 0);
      }
    });
    sweep.reduce(plain_sum, Add{}, plain);
    sweep.reduce(centred_sum, Add{}, centred);
    if constexpr (Activated) sweep.reduce(slope_sum, Add{}, of_slope);
  }
};

/// Gives this rank's parameter gradients, and the two terms by which the batch's statistics pass on a gradient:
/// dx = scale * (dz - shift - (x - mean) * tilt).
template <class A>
struct FinishGradients {
  const A* plain;
  const A* centred;
  const A* of_slope;  ///< Null without a slope.
  int64_t rows;
  int64_t channels;
  int64_t parts;
  bool training;
  const A* table;
  A* shift_and_tilt;  ///< [2, channels]
  A* gradients[3];    ///< Of the weight, the bias and the slope; null where unwanted.
  bool add[3];
  Exchange exchange;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t channel) const {
#ifdef __CUDA_ARCH__
    using Sum = A;  // A team adds pairwise. And while a weight's gradient has the tensor cores, float64 waits for them.
#else
    using Sum = double;
#endif
    const Sum inverse_deviation = table[inverse_deviation_row * channels + channel];
    TotalsOf<Sum> all{};
    for (int64_t rank = 0; rank < exchange.ranks; ++rank) {
      const Totals one = exchange.gathered[rank * channels + channel];
      all = {all.count + Sum(one.count), all.first + Sum(one.first), all.second + Sum(one.second)};
    }
    if (exchange.ranks == 0) {
      const auto sums = add_parts(team, channel, parts, [&](int64_t at) {
        return TotalsOf<Sum>{of_slope != nullptr ? of_slope[at] : 0, plain[at], centred[at]};
      });
      all = {Sum(rows), sums.first, sums.second};
      const Sum values[3] = {sums.second * inverse_deviation, sums.first, sums.count};
      for (int i = 0; i < 3 && team.leads(); ++i) {
        if (gradients[i] != nullptr) gradients[i][channel] = A(values[i]) + (add[i] ? gradients[i][channel] : 0);
      }
    }
    if (!team.leads()) return;
    if (exchange.local != nullptr) exchange.local[channel] = {all.count, all.first, all.second};
    const bool through_statistics = training && all.count > 0;
    shift_and_tilt[channel] = through_statistics ? A(all.first / all.count) : 0;
    shift_and_tilt[channels + channel] =
        through_statistics ? A(all.second * inverse_deviation * inverse_deviation / all.count) : 0;
  }
};

template <class T, Ride Along>
struct InputGradient {
  using A = Wide<T>;
  static constexpr bool activated = Along == Ride::activation;
  static constexpr bool summed = Along == Ride::sums || Along == Ride::both;
  /// Then x is worked out again from the lower norm's input, and `dx` is the gradient before that one's activation.
  static constexpr bool activated_below = Along == Ride::both;
  BackwardInputs<T> in;
  const A* shift_and_tilt;
  T* dx;
  bool add;
  Subsampled<T> subsampled;  ///< To add instead.
  T* dz;                     ///< Optional, under an activation: the residual's gradient.
  bool evicts;
  /// The norm that made x or the residual, and its sums as `SumGradients` takes them.
  struct {
    const T* x;
    const A* table;
    A* plain;
    A* centred;
    A* of_slope;
    bool made_residual;
  } below{};

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    if (subsampled.values == nullptr)
      return run(sweep, [&](int64_t, int64_t at) { return widen_optional<Sweep::width>(add ? dx : nullptr, at); });
    run(sweep, [&](int64_t row, int64_t) {
      const auto pixel = static_cast<uint32_t>(row);
      return widen_optional<Sweep::width>(subsampled.has(pixel) ? subsampled.row(pixel) : nullptr, sweep.column);
    });
  }

  /// `earlier(row, offset)` loads what is added.
  template <class Sweep>
  TESSERA_HOST_DEVICE void run(const Sweep& sweep, const auto& earlier) const {
    constexpr int width = Sweep::width;
    using Read = Widened<T, width>;
    // With so many inputs, the few threads that fit beside a weight's gradient have too few rows on their way.
    constexpr int foresight = 4;
    const auto prefetch = [&](int64_t row, int steps) {
      if constexpr (Along == Ride::sums) sweep.prefetch(row, steps, in.x, in.dy, below.x, add ? dx : nullptr);
    };
    for (int steps = 0; steps < foresight; ++steps) prefetch(sweep.first_row(), steps);
    const ChannelPack<A, width> channel(in.table, sweep);
    const ChannelPack<A, width> lower(summed ? below.table : in.table, sweep);
    const auto given_shift = load<width>(shift_and_tilt + sweep.column);
    const auto tilt = load<width>(shift_and_tilt + sweep.columns + sweep.column);
    // With two norms there are no registers for the upper one's mean. Folding it in costs no more than rounding x did.
    Pack<A, width> shift;
    Pack<A, width> centre;
    TESSERA_EACH_LANE
    for (int i = 0; i < width; ++i) {
      shift[i] = activated_below ? given_shift[i] - channel.mean[i] * tilt[i] : given_shift[i];
      centre[i] = activated_below ? 0 : channel.mean[i];
    }
    const auto fetch = [&](int64_t row) {
      const int64_t at = row * sweep.columns + sweep.column;
      return RowPacks<T, width>{activated_below ? Read() : Read(in.x + at, evicts),
                                widen_optional<width>(activated ? in.residual : nullptr, at), Read(in.dy + at, evicts),
                                earlier(row, at), summed ? Read(below.x + at) : Read()};
    };
    Pack<A, width> plain_sum{};
    Pack<A, width> centred_sum{};
    Pack<A, width> slope_sum{};
    constexpr int at_once = Along == Ride::nothing && sizeof(T) == 2 ? 4 : 2;
    sweep.template rows<at_once>(fetch, [&](int64_t index, const RowPacks<T, width>& row) {
      prefetch(index, foresight);
      const auto z_below = [&](int i) { return lower.normalised(i, row.x_below[i]); };
      Pack<T, width> remade;
      if constexpr (activated_below) {
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) remade[i] = T(choose(z_below(i) <= 0, z_below(i) * lower.slope[i], z_below(i)));
      }
      const auto x = activated_below ? Read(remade) : row.x;
      Pack<T, width> of_x;
      Pack<T, width> of_z;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A z = channel.normalised(i, x[i]) + row.residual[i];
        const A g = choose(activated && z <= 0, row.dy[i] * channel.slope[i], row.dy[i]);
        of_z[i] = T(g);
        A result = channel.scale[i] * (g - shift[i] - (x[i] - centre[i]) * tilt[i]) + row.old_dx[i];
        if constexpr (activated_below) {
          slope_sum[i] += choose<A>(z_below(i) <= 0, result * z_below(i), 0);
          result = choose(z_below(i) <= 0, result * lower.slope[i], result);
        }
        of_x[i] = T(result);
      }
      if constexpr (summed) {
        const Read gradient = !activated_below && below.made_residual ? row.dy : Read(of_x);
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) {
          plain_sum[i] += gradient[i];
          centred_sum[i] += gradient[i] * (row.x_below[i] - lower.mean[i]);
        }
      }
      const int64_t at = index * sweep.columns + sweep.column;
      save(dx + at, of_x);
      if (activated && dz != nullptr) save(dz + at, of_z);
    });
    if constexpr (summed) {
      sweep.reduce(plain_sum, Add{}, below.plain);
      sweep.reduce(centred_sum, Add{}, below.centred);
    }
    if constexpr (activated_below) sweep.reduce(slope_sum, Add{}, below.of_slope);
  }
};

}  // namespace tessera::kernel
