// The forward pass gives a row to a team. The backward pass needs sums along both axes, so a small kernel first takes
// the two of each row, and a sweep down the columns then writes every gradient and sums those of the vectors.
#pragma once

#include <tessera/core/kernel/math.h>
#include <tessera/ops/tokens/mask_kernels.h>

namespace tessera::kernel {

/// The column sums of the backward pass, in the order of their vectors among the operator's inputs.
enum NormSum { of_weight, of_bias, of_input_bias, of_gate_bias };

template <class A>
struct Pair {
  A first;
  A second;
};

/// A gate gives the next state, which is wide.
template <class T, bool Gated>
using NormResult = std::conditional_t<Gated, Wide<T>, T>;

/// What both passes read. With z = residual + dropout(x + input_bias), the norm is n = unit(z) * weight + bias.
template <class T, bool Gated>
struct Norm {
  using A = Wide<T>;
  int64_t width;
  A* z;
  Pair<A>* moments;  ///< Per row: the mean of z, and its inverse deviation.
  const A* weight;
  const A* bias;
  const A* carried;  ///< The gate's state, or else the residual.
  const T* logits;
  const A* gate_bias;
  Mask dropout;
  Mask closed;

  /// The gate of each lane of a pack, or 1 where there is no gate.
  template <int Width>
  TESSERA_HOST_DEVICE Pack<A, Width> gates(int64_t row, int64_t column) const {
    const auto logit = load_optional<Width>(Gated ? logits : nullptr, row * width + column);
    const auto shift = load_optional<Width>(Gated ? gate_bias : nullptr, column);
    const uint32_t open = Gated ? closed.kept(row, 0) : 1;
    Pack<A, Width> gate;
    TESSERA_EACH_LANE
    for (int i = 0; i < Width; ++i)
      gate[i] = Gated ? if_kept(open, 0, 1 / (1 + exponential(-A(logit[i]) - shift[i]))) : 1;
    return gate;
  }
};

template <class T, bool Gated, int Width>
struct LayerNorm {
  using A = Wide<T>;
  Norm<T, Gated> norm;
  const T* x;
  const A* input_bias;
  A eps;
  T* y;       ///< Null if it would repeat `wide_y`.
  A* wide_y;  ///< Under a gate.

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t packs = norm.width / Width;
    team.each(packs, [&](int64_t pack) { write_z(row, pack * Width); });
    const auto mean_of = [&](const auto& term) {
      const auto of_pack = [&](int64_t pack) {
        const auto z = load<Width>(norm.z + row * norm.width + pack * Width);
        A total = 0;
        for (int i = 0; i < Width; ++i) total += term(z[i]);
        return total;
      };
      return team.template sum<A>(packs, of_pack) / A(norm.width);
    };
    const A mean = mean_of([](A z) { return z; });
    const Pair<A> moments{mean, 1 / std::sqrt(mean_of([&](A z) { return (z - mean) * (z - mean); }) + eps)};
    if (team.leads()) norm.moments[row] = moments;
    team.each(packs, [&](int64_t pack) { write_y(row, pack * Width, moments); });
  }

  TESSERA_HOST_DEVICE void write_z(int64_t row, int64_t column) const {
    const int64_t at = row * norm.width + column;
    const auto in = load<Width>(x + at);
    const auto shift = load_optional<Width>(input_bias, column);
    const auto residual = load_optional<Width>(Gated ? nullptr : norm.carried, at);
    const uint32_t kept = norm.dropout.kept(row, column);
    const A scale = norm.dropout.template scale<A>();
    Pack<A, Width> z;
    TESSERA_EACH_LANE
    for (int i = 0; i < Width; ++i) z[i] = residual[i] + if_kept(kept, i, scale * (A(in[i]) + shift[i]));
    save(norm.z + at, z);
  }

  TESSERA_HOST_DEVICE void write_y(int64_t row, int64_t column, Pair<A> moments) const {
    const int64_t at = row * norm.width + column;
    const auto z = load<Width>(norm.z + at);
    const auto weight = load<Width>(norm.weight + column);
    const auto bias = load_optional<Width>(norm.bias, column);
    const auto state = load_optional<Width>(Gated ? norm.carried : nullptr, at);
    const auto gate = norm.template gates<Width>(row, column);
    Pack<A, Width> result;
    Pack<T, Width> rounded;
    TESSERA_EACH_LANE
    for (int i = 0; i < Width; ++i) {
      const A n = (z[i] - moments.first) * moments.second * weight[i] + bias[i];
      result[i] = Gated ? state[i] + gate[i] * (n - state[i]) : n;
      rounded[i] = T(result[i]);
    }
    if (Gated) save(wide_y + at, result);
    if (y != nullptr) save(y + at, rounded);
  }
};

/// With e the gradient of unit(z): each row's mean of e, and of e * unit(z).
template <class T, bool Gated, int Width>
struct NormRowMeans {
  using A = Wide<T>;
  Norm<T, Gated> norm;
  const NormResult<T, Gated>* dy;
  Pair<A>* means;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const Pair<A> moments = norm.moments[row];
    const auto add = [](Pair<A> a, Pair<A> b) { return Pair<A>{a.first + b.first, a.second + b.second}; };
    const Pair<A> sums = team.reduce(norm.width / Width, Pair<A>{}, add, [&](int64_t pack) {
      const int64_t column = pack * Width;
      const auto z = load<Width>(norm.z + row * norm.width + column);
      const auto gradient = load<Width>(dy + row * norm.width + column);
      const auto weight = load<Width>(norm.weight + column);
      const auto gate = norm.template gates<Width>(row, column);
      Pair<A> total{};
      for (int i = 0; i < Width; ++i) {
        const A e = A(gradient[i]) * gate[i] * weight[i];
        total = add(total, {e, e * (z[i] - moments.first) * moments.second});
      }
      return total;
    });
    if (team.leads()) means[row] = {sums.first / A(norm.width), sums.second / A(norm.width)};
  }
};

template <class T, bool Gated>
struct NormGradients {
  using A = Wide<T>;
  static constexpr int sum_count = Gated ? 4 : 3;
  Norm<T, Gated> norm;
  const NormResult<T, Gated>* dy;
  const Pair<A>* means;
  T* dx;
  T* dlogits;
  A* dcarried;  ///< Null if it is not wanted.
  bool add_to_carried;
  A* sums;  ///< [sum_count, columns, parts]
  int64_t parts;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    Pack<A, Sweep::width> totals[4] = {};
    sweep.template rows<1>([](int64_t) { return 0; }, [&](int64_t row, int) { visit(row, sweep.column, totals); });
    for (int sum = 0; sum < sum_count; ++sum) sweep.reduce(totals[sum], Add{}, sums + sum * norm.width * parts);
  }

  template <int Width>
  TESSERA_HOST_DEVICE void visit(int64_t row, int64_t column, Pack<A, Width>* totals) const {
    const int64_t at = row * norm.width + column;
    const Pair<A> moments = norm.moments[row];
    const Pair<A> mean = means[row];
    const auto z = load<Width>(norm.z + at);
    const auto gradient = load<Width>(dy + at);
    const auto weight = load<Width>(norm.weight + column);
    const auto bias = load_optional<Width>(Gated ? norm.bias : nullptr, column);
    const auto state = load_optional<Width>(Gated ? norm.carried : nullptr, at);
    const auto earlier = load_optional<Width, A>(add_to_carried ? dcarried : nullptr, at);
    const auto gate = norm.template gates<Width>(row, column);
    const uint32_t kept = norm.dropout.kept(row, column);
    const A scale = norm.dropout.template scale<A>();
    Pack<T, Width> of_x;
    Pack<T, Width> of_logits;
    Pack<A, Width> of_carried;
    TESSERA_EACH_LANE
    for (int i = 0; i < Width; ++i) {
      const A unit = (z[i] - moments.first) * moments.second;
      const A dn = A(gradient[i]) * gate[i];
      const A dz = moments.second * (dn * weight[i] - mean.first - unit * mean.second);
      const A dinput = if_kept(kept, i, scale * dz);
      const A dlogit = dn * (1 - gate[i]) * (unit * weight[i] + bias[i] - state[i]);
      of_x[i] = T(dinput);
      of_logits[i] = T(dlogit);
      of_carried[i] = earlier[i] + (Gated ? A(gradient[i]) - dn : dz);
      totals[of_weight][i] += dn * unit;
      totals[of_bias][i] += dn;
      totals[of_input_bias][i] += dinput;
      totals[of_gate_bias][i] += dlogit;
    }
    save(dx + at, of_x);
    if (Gated) save(dlogits + at, of_logits);
    if (dcarried != nullptr) save(dcarried + at, of_carried);
  }
};

}  // namespace tessera::kernel
