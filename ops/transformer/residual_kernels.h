// z = stream + factor * scale * (x + x_bias), and y = layer_norm(z). Either half may be absent. As in layer_norm, the
// backward pass takes two means of each row, and then sweeps down the columns for every gradient.
#pragma once

#include <tessera/core/device.h>
#include <tessera/ops/tokens/layer_norm_kernels.h>

namespace tessera::kernel {

/// Stochastic depth's factor on each sample.
template <class A>
struct SampleFactors {
  Mask mask;
  A* factors;

  TESSERA_HOST_DEVICE void operator()(int64_t sample) const {
    factors[sample] = if_kept(mask.kept(sample, 0), 0, mask.scale<A>());
  }
};

/// What both passes read. A part that is absent is null.
template <class T>
struct Residual {
  using A = Wide<T>;
  int64_t width;
  int64_t sample_rows;
  const T* x;
  const A* x_bias;
  const A* scale;
  const A* factors;
  A* z;
  const A* weight;
  Pair<A>* moments;  ///< Per row: the mean of z, and its inverse deviation.

  TESSERA_HOST_DEVICE A factor(int64_t row) const { return factors != nullptr ? factors[row / sample_rows] : 1; }
};

template <class T>
struct AddAndNorm {
  using A = Wide<T>;
  Residual<T> r;
  const A* stream;
  const A* bias;
  A eps;
  T* y;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t first = row * r.width;
    A* z = r.z + first;
    if (r.x != nullptr) {
      const A factor = r.factor(row);
      team.each(r.width, [&](int64_t i) {
        const A term = A(r.x[first + i]) + (r.x_bias != nullptr ? r.x_bias[i] : 0);
        z[i] = stream[first + i] + factor * (r.scale != nullptr ? r.scale[i] * term : term);
      });
    }
    if (y == nullptr) return;
    const A mean = team.template sum<A>(r.width, [&](int64_t i) { return z[i]; }) / A(r.width);
    const A squares = team.template sum<A>(r.width, [&](int64_t i) { return (z[i] - mean) * (z[i] - mean); });
    const A inverse = 1 / std::sqrt(squares / A(r.width) + eps);
    if (team.leads()) r.moments[row] = {mean, inverse};
    team.each(r.width, [&](int64_t i) { y[first + i] = T((z[i] - mean) * inverse * r.weight[i] + bias[i]); });
  }
};

/// With e the gradient of the normalised z: each row's mean of e, and of their product.
template <class T>
struct ResidualRowMeans {
  using A = Wide<T>;
  Residual<T> r;
  const T* dy;
  Pair<A>* means;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t first = row * r.width;
    const Pair<A> moments = r.moments[row];
    const auto e = [&](int64_t i) { return A(dy[first + i]) * r.weight[i]; };
    const A plain = team.template sum<A>(r.width, e);
    const A tilted = team.template sum<A>(r.width, [&](int64_t i) { return e(i) * (r.z[first + i] - moments.first); });
    if (team.leads()) means[row] = {plain / A(r.width), tilted * moments.second / A(r.width)};
  }
};

template <class T>
struct ResidualGradients {
  using A = Wide<T>;
  static constexpr int sum_count = 4;
  Residual<T> r;
  const A* dz;
  const T* dy;
  const Pair<A>* means;
  A* dstream;  ///< Null if it is `dz`.
  T* dx;
  A* sums;  ///< [sum_count, columns, parts], for the norm's weight and bias, and the branch's bias and scale.
  int64_t parts;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    Pack<A, Sweep::width> totals[sum_count] = {};
    sweep.template rows<1>([](int64_t) { return 0; }, [&](int64_t row, int) { visit(row, sweep.column, totals); });
    for (int sum = 0; sum < sum_count; ++sum) sweep.reduce(totals[sum], Add{}, sums + sum * r.width * parts);
  }

  template <int Width>
  TESSERA_HOST_DEVICE void visit(int64_t row, int64_t column, Pack<A, Width>* totals) const {
    const int64_t at = row * r.width + column;
    const Pair<A> moments = dy != nullptr ? r.moments[row] : Pair<A>{};
    const Pair<A> mean = dy != nullptr ? means[row] : Pair<A>{};
    const auto direct = load<Width>(dz + at);
    const auto through_norm = load_optional<Width>(dy, at);
    const auto z = load_optional<Width, A>(r.z, at);
    const auto weight = load_optional<Width>(r.weight, column);
    const auto x = load_optional<Width>(r.x, at);
    const auto x_bias = load_optional<Width>(r.x_bias, column);
    const auto scale = load_optional<Width>(r.scale, column);
    const A without_scale = r.scale != nullptr ? 0 : 1;
    const A factor = r.factor(row);
    Pack<A, Width> of_stream;
    Pack<T, Width> of_x;
    TESSERA_EACH_LANE
    for (int i = 0; i < Width; ++i) {
      const A unit = (z[i] - moments.first) * moments.second;
      const A dn = A(through_norm[i]);
      const A whole = direct[i] + moments.second * (dn * weight[i] - mean.first - unit * mean.second);
      const A dterm = factor * whole * (scale[i] + without_scale);
      of_stream[i] = whole;
      of_x[i] = T(dterm);
      totals[0][i] += dn * unit;
      totals[1][i] += dn;
      totals[2][i] += dterm;
      totals[3][i] += factor * whole * (A(x[i]) + x_bias[i]);
    }
    if (dstream != nullptr) save(dstream + at, of_stream);
    if (dx != nullptr) save(dx + at, of_x);
  }
};

/// On a GPU, the same in one pass each, for float or bfloat16 rows of a multiple of 4 values up to this. There must be
/// from 1 to 2^31 rows. The gradients need no `means`, and have `held_residual_parts`.
constexpr int64_t widest_held_residual = 2048;
int64_t held_residual_parts(int64_t rows, int64_t width);

template <class T>
void run_in_registers(Device device, int64_t rows, const AddAndNorm<T>& pass);
template <class T>
void run_in_registers(Device device, int64_t rows, const ResidualGradients<T>& pass);

}  // namespace tessera::kernel
