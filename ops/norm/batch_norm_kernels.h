// Batch norm sees a channels-last tensor as a matrix [rows, channels]. Each direction is a pass that sums columns, a
// small kernel that turns the sums into per-channel coefficients, and a pass that applies them. The activation and
// the residual ride along, so nothing between them is stored: the backward pass recomputes it from the input.
#pragma once

#include <cmath>

#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

/// A table [table_rows, channels], from which z = (x - mean) * scale + bias and y = z > 0 ? z : slope * z.
enum TableRow { mean_row, scale_row, bias_row, slope_row, inverse_deviation_row, table_rows };

template <class A, int Width>
struct ChannelPack {
  Loaded<A, Width> mean;
  Loaded<A, Width> scale;
  Loaded<A, Width> bias;
  Loaded<A, Width> slope;

  TESSERA_HOST_DEVICE ChannelPack(const A* table, const auto& sweep)
      : mean(load<Width>(table + mean_row * sweep.columns + sweep.column)),
        scale(load<Width>(table + scale_row * sweep.columns + sweep.column)),
        bias(load<Width>(table + bias_row * sweep.columns + sweep.column)),
        slope(load<Width>(table + slope_row * sweep.columns + sweep.column)) {}

  TESSERA_HOST_DEVICE A normalised(int lane, A x) const { return (x - mean[lane]) * scale[lane] + bias[lane]; }
};

/// Sums x - origin and its square. The origin is the first row: close enough to the mean that the variance does not
/// cancel, and common to all parts, so that their sums simply add.
template <class T>
struct SumMoments {
  using A = Wide<T>;
  const T* x;
  A* sums;  ///< [channels, parts], like `squares`.
  A* squares;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const auto fetch = [&](int64_t row) { return load<width>(x + row * sweep.columns + sweep.column); };
    const auto origin = fetch(0);
    Pack<A, width> sum{};
    Pack<A, width> square{};
    sweep.template rows<4>(fetch, [&](int64_t, const auto& values) {
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A offset = A(values[i]) - A(origin[i]);
        sum[i] += offset;
        square[i] += offset * offset;
      }
    });
    sweep.reduce(sum, Add{}, sums);
    sweep.reduce(square, Add{}, squares);
  }
};

/// Three per-channel totals, as ranks exchange them.
struct Totals {
  double count;
  double first;
  double second;
};

template <class A>
TESSERA_HOST_DEVICE Totals add_parts(const auto& team, const A* first, const A* second, int64_t channel,
                                     int64_t parts) {
  const auto add = [](Totals a, Totals b) { return Totals{0, a.first + b.first, a.second + b.second}; };
  const int64_t at = channel * parts;
  return team.reduce(parts, Totals{}, add, [&](int64_t i) { return Totals{0, first[at + i], second[at + i]}; });
}

/// Where a coefficient kernel gets a channel's totals. On one rank it adds up the parts. On several it runs twice:
/// first it only writes its own totals to `local`, and then it merges `gathered`.
struct Exchange {
  Totals* local = nullptr;           ///< [channels]
  const Totals* gathered = nullptr;  ///< [ranks, channels]
  int64_t ranks = 0;
};

template <class T>
struct MakeTable {
  using A = Wide<T>;
  SumMoments<T> moments;
  int64_t rows;
  int64_t channels;
  int64_t parts;
  bool training;
  double momentum;
  double eps;
  const A* weight;
  const A* bias;
  const A* slope;
  A* running_mean;
  A* running_var;
  A* table;
  Exchange exchange;

  /// The count, the mean, and the sum of squared distances from the mean.
  TESSERA_HOST_DEVICE Totals batch_moments(const auto& team, int64_t channel) const {
    Totals all{};
    for (int64_t rank = 0; rank < exchange.ranks; ++rank) {  // Chan, Golub and LeVeque's merge
      const Totals one = exchange.gathered[rank * channels + channel];
      if (one.count == 0) continue;
      const double gap = one.first - all.first;
      const double share = one.count / (all.count + one.count);
      all = {all.count + one.count, all.first + gap * share, all.second + one.second + gap * gap * all.count * share};
    }
    if (exchange.ranks > 0 || rows == 0) return all;
    const Totals sums = add_parts(team, moments.sums, moments.squares, channel, parts);
    const double offset = sums.first / rows;
    return {double(rows), A(moments.x[channel]) + offset, Larger{}(sums.second - sums.first * offset, 0.0)};
  }

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t channel) const {
    const Totals batch = training ? batch_moments(team, channel) : Totals{};
    if (!team.leads()) return;
    if (exchange.local != nullptr) {
      exchange.local[channel] = batch;
      return;
    }
    double mean = batch.first;
    double variance = batch.count > 0 ? batch.second / batch.count : 1;
    if (running_mean != nullptr && !training) {
      mean = running_mean[channel];
      variance = running_var[channel];
    } else if (running_mean != nullptr && batch.count > 1) {
      running_mean[channel] = A((1 - momentum) * running_mean[channel] + momentum * mean);
      running_var[channel] = A((1 - momentum) * running_var[channel] + momentum * batch.second / (batch.count - 1));
    }
    const double inverse_deviation = 1 / std::sqrt(variance + eps);
    table[mean_row * channels + channel] = A(mean);
    table[scale_row * channels + channel] = A(inverse_deviation * (weight != nullptr ? weight[channel] : 1));
    table[bias_row * channels + channel] = bias != nullptr ? bias[channel] : 0;
    table[slope_row * channels + channel] = slope != nullptr ? slope[channel] : 0;
    table[inverse_deviation_row * channels + channel] = A(inverse_deviation);
  }
};

/// What one row of a pass reads. Absent tensors read as zeros.
template <class T, int Width>
struct RowPacks {
  Loaded<T, Width> x;
  Loaded<T, Width> residual;
  Loaded<T, Width> dy;
  Loaded<T, Width> old_dx;
};

template <class T, bool Activated>
struct ApplyTable {
  using A = Wide<T>;
  const T* x;
  const T* residual;
  const A* table;
  T* y;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const ChannelPack<A, width> channel(table, sweep);
    const auto fetch = [&](int64_t row) {
      const int64_t at = row * sweep.columns + sweep.column;
      return RowPacks<T, width>{load<width>(x + at), load_optional<width>(residual, at)};
    };
    sweep.template rows<4>(fetch, [&](int64_t row, const RowPacks<T, width>& in) {
      Pack<T, width> out;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A z = channel.normalised(i, in.x[i]) + A(in.residual[i]);
        out[i] = T(choose(Activated && z <= 0, z * channel.slope[i], z));
      }
      save(y + row * sweep.columns + sweep.column, out);
    });
  }
};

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
    const ChannelPack<A, width> channel(in.table, sweep);
    const auto fetch = [&](int64_t row) {
      const int64_t at = row * sweep.columns + sweep.column;
      return RowPacks<T, width>{load<width>(in.x + at), load_optional<width>(Activated ? in.residual : nullptr, at),
                                load<width>(in.dy + at)};
    };
    Pack<A, width> plain_sum{};
    Pack<A, width> centred_sum{};
    Pack<A, width> slope_sum{};
    sweep.template rows<Activated ? 2 : 4>(fetch, [&](int64_t, const RowPacks<T, width>& row) {
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A z = channel.normalised(i, row.x[i]) + A(row.residual[i]);
        const A dy = row.dy[i];
        const A dz = choose(Activated && z <= 0, dy * channel.slope[i], dy);
        plain_sum[i] += dz;
        centred_sum[i] += dz * (A(row.x[i]) - channel.mean[i]);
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
  const A* of_slope;  ///< Null without an activation.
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
    const double inverse_deviation = table[inverse_deviation_row * channels + channel];
    Totals all{};
    for (int64_t rank = 0; rank < exchange.ranks; ++rank) {
      const Totals one = exchange.gathered[rank * channels + channel];
      all = {all.count + one.count, all.first + one.first, all.second + one.second};
    }
    if (exchange.ranks == 0) {
      all = add_parts(team, plain, centred, channel, parts);
      all.count = double(rows);
      const double slope = of_slope != nullptr ? add_parts(team, of_slope, of_slope, channel, parts).first : 0;
      const double values[3] = {all.second * inverse_deviation, all.first, slope};
      for (int i = 0; i < 3 && team.leads(); ++i) {
        if (gradients[i] != nullptr) gradients[i][channel] = A(values[i]) + (add[i] ? gradients[i][channel] : 0);
      }
    }
    if (!team.leads()) return;
    if (exchange.local != nullptr) exchange.local[channel] = all;
    const bool through_statistics = training && all.count > 0;
    shift_and_tilt[channel] = through_statistics ? A(all.first / all.count) : 0;
    shift_and_tilt[channels + channel] =
        through_statistics ? A(all.second * inverse_deviation * inverse_deviation / all.count) : 0;
  }
};

template <class T, bool Activated>
struct InputGradient {
  using A = Wide<T>;
  BackwardInputs<T> in;
  const A* shift_and_tilt;
  T* dx;
  bool add;
  T* dz;  ///< Optional, under an activation: the residual's gradient.

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const ChannelPack<A, width> channel(in.table, sweep);
    const auto shift = load<width>(shift_and_tilt + sweep.column);
    const auto tilt = load<width>(shift_and_tilt + sweep.columns + sweep.column);
    const auto fetch = [&](int64_t row) {
      const int64_t at = row * sweep.columns + sweep.column;
      return RowPacks<T, width>{load<width>(in.x + at), load_optional<width>(Activated ? in.residual : nullptr, at),
                                load<width>(in.dy + at), load_optional<width>(add ? dx : nullptr, at)};
    };
    sweep.template rows<2>(fetch, [&](int64_t index, const RowPacks<T, width>& row) {
      Pack<T, width> of_x;
      Pack<T, width> of_z;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A z = channel.normalised(i, row.x[i]) + A(row.residual[i]);
        const A g = choose<A>(Activated && z <= 0, A(row.dy[i]) * channel.slope[i], row.dy[i]);
        of_z[i] = T(g);
        of_x[i] = T(channel.scale[i] * (g - shift[i] - (A(row.x[i]) - channel.mean[i]) * tilt[i]) + A(row.old_dx[i]));
      }
      const int64_t at = index * sweep.columns + sweep.column;
      save(dx + at, of_x);
      if (Activated && dz != nullptr) save(dz + at, of_z);
    });
  }
};

}  // namespace tessera::kernel
