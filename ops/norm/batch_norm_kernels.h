// Batch norm sees a channels-last tensor as a matrix [rows, channels]. Each direction is a pass that sums columns, a
// small kernel that turns the sums into per-channel coefficients, and a pass that applies them. The activation and
// the residual ride along, so nothing between them is stored: the backward pass recomputes it from the input.
#pragma once

#include <cmath>

#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/widened.h>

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

/// What else a pass that applies the coefficients does: the activation, the sums of the next norm along, or
/// both. Both is for an activation between the two norms, so going backward it is the lower one's.
enum class Ride { nothing, activation, sums, both };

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
    const auto fetch = [&](int64_t row) { return Widened<T, width>(x + row * sweep.columns + sweep.column); };
    const auto origin = fetch(0);
    Pack<A, width> sum{};
    Pack<A, width> square{};
    sweep.template rows<4>(fetch, [&](int64_t, const auto& values) {
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A offset = values[i] - origin[i];
        sum[i] += offset;
        square[i] += offset * offset;
      }
    });
    sweep.reduce(sum, Add{}, sums);
    sweep.reduce(square, Add{}, squares);
  }
};

template <class T>
struct TotalsOf {
  T count;
  T first;
  T second;
};

/// Three per-channel totals, as ranks exchange them.
using Totals = TotalsOf<double>;

/// Adds up `of_part(index)` over a channel's parts.
TESSERA_HOST_DEVICE auto add_parts(const auto& team, int64_t channel, int64_t parts, const auto& of_part) {
  using Sums = decltype(of_part(0));
  const auto add = [](Sums a, Sums b) { return Sums{a.count + b.count, a.first + b.first, a.second + b.second}; };
  return team.reduce(parts, Sums{}, add, [&](int64_t i) { return of_part(channel * parts + i); });
}

/// As `leave_moments` describes them.
template <class T>
struct MomentSums {
  using A = Wide<T>;
  const T* x;
  const A* sums;
  const A* squares;
  const A* origins;  ///< Optional, with the next.
  const A* counts;

  TESSERA_HOST_DEVICE Totals about(double origin, int64_t at) const {
    const double gap = origins != nullptr ? origins[at] - origin : 0;
    const double moved = origins != nullptr ? gap * counts[at] : 0;
    return {0, sums[at] + moved, squares[at] + gap * (2 * double(sums[at]) + moved)};
  }
};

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
  MomentSums<T> moments;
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
    const double origin = A(moments.x[channel]);
    const Totals sums = add_parts(team, channel, parts, [&](int64_t at) { return moments.about(origin, at); });
    const double offset = sums.first / rows;
    return {double(rows), origin + offset, Larger{}(sums.second - sums.first * offset, 0.0)};
  }

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t channel) const {
    // All is read first, so that the loads overlap.
    const auto of_channel = [&](const A* values, A otherwise) {
      return values != nullptr ? values[channel] : otherwise;
    };
    const A own_weight = of_channel(weight, 1);
    const A own_bias = of_channel(bias, 0);
    const A own_slope = of_channel(slope, 0);
    const A old_mean = team.leads() ? of_channel(running_mean, 0) : 0;
    const A old_variance = team.leads() ? of_channel(running_var, 1) : 1;
    const Totals batch = training ? batch_moments(team, channel) : Totals{};
    if (!team.leads()) return;
    if (exchange.local != nullptr) {
      exchange.local[channel] = batch;
      return;
    }
    double mean = batch.first;
    double variance = batch.count > 0 ? batch.second / batch.count : 1;
    if (running_mean != nullptr && !training) {
      mean = old_mean;
      variance = old_variance;
    } else if (running_mean != nullptr && batch.count > 1) {
      running_mean[channel] = A((1 - momentum) * old_mean + momentum * mean);
      running_var[channel] = A((1 - momentum) * old_variance + momentum * batch.second / (batch.count - 1));
    }
    const double inverse_deviation = 1 / std::sqrt(variance + eps);
    table[mean_row * channels + channel] = A(mean);
    table[scale_row * channels + channel] = A(inverse_deviation * own_weight);
    table[bias_row * channels + channel] = own_bias;
    table[slope_row * channels + channel] = own_slope;
    table[inverse_deviation_row * channels + channel] = A(inverse_deviation);
  }
};

/// Whether a pass should let its inputs go from the cache, so that its result stays there for the next kernel. That was
/// measured to cost time where the result is too large to stay.
inline bool evicts_inputs(int64_t elements) { return elements <= 1 << 24; }

/// What one row of a pass reads. Absent tensors read as zeros.
template <class T, int Width>
struct RowPacks {
  Widened<T, Width> x;
  Widened<T, Width> residual;
  Widened<T, Width> dy;
  Widened<T, Width> old_dx;
  Widened<T, Width> x_below;
};

template <class T, Ride Along>
struct ApplyTable {
  using A = Wide<T>;
  static constexpr bool activated = Along == Ride::activation || Along == Ride::both;
  static constexpr bool summed = Along == Ride::sums || Along == Ride::both;
  const T* x;
  const T* residual;
  const A* table;
  T* y;
  uint8_t* signs;  ///< Optional, under an activation, for packs: see `NormBelow`.
  A* sums;         ///< Of `y`, as `SumMoments` takes them, like the next.
  A* squares;
  bool evicts;  ///< See `evicts_inputs`.

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    using Read = Widened<T, width>;
    const ChannelPack<A, width> channel(table, sweep);
    const auto fetch = [&](int64_t row) {
      const int64_t at = row * sweep.columns + sweep.column;
      return RowPacks<T, width>{Read(x + at, evicts), residual != nullptr ? Read(residual + at, evicts) : Read()};
    };
    const auto before_activation = [&](const RowPacks<T, width>& in, int i) {
      return channel.normalised(i, in.x[i]) + in.residual[i];
    };
    const auto result = [&](const RowPacks<T, width>& in, int i) {
      const A z = before_activation(in, i);
      return T(choose(activated && z <= 0, z * channel.slope[i], z));
    };
    Pack<A, width> origin{};
    Pack<A, width> sum{};
    Pack<A, width> square{};
    if constexpr (summed) {
      const auto first = fetch(0);
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) origin[i] = result(first, i);
    }
    sweep.template rows<Along == Ride::both ? 2 : 4>(fetch, [&](int64_t row, const RowPacks<T, width>& in) {
      Pack<T, width> out;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) out[i] = result(in, i);
      if constexpr (summed) {
        const auto rounded = Read(out);
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) {
          const A offset = rounded[i] - origin[i];
          sum[i] += offset;
          square[i] += offset * offset;
        }
      }
      const int64_t at = row * sweep.columns + sweep.column;
      save(y + at, out);
      if (!activated || signs == nullptr) return;
      unsigned bits = 0;
      for (int i = 0; i < width; ++i) bits |= before_activation(in, i) <= 0 ? 1U << i : 0;
      signs[static_cast<uint64_t>(at) / width] = static_cast<uint8_t>(bits);
    });
    if constexpr (summed) {
      sweep.reduce(sum, Add{}, sums);
      sweep.reduce(square, Add{}, squares);
    }
  }
};

}  // namespace tessera::kernel
